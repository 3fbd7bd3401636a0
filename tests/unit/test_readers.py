import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from openslide import OpenSlide
from PIL import Image, ImageCms
from support import damage_tiles, gradient, tissue, write_tiff

from pathforge.core.io.slides import WindowReader, open_slide, resolve_mpp
from pathforge.core.io.slides.openslide import OpenSlideSlide
from pathforge.core.io.slides.tiff import TiffSlide
from pathforge.utils.errors import SlideError

IMAGE = tissue()[:700, :900]
POOL = ThreadPoolExecutor(2)


def windows(slide, corners, side_px, level=0, capacity_bytes=1 << 28, **options):
    corners = np.array(corners)
    reader = WindowReader(
        slide, slide.levels[level], side_px, corners, POOL, capacity_bytes, **options
    )
    return reader.read(range(len(corners)), lambda pixels: pixels)


def whole(path, **options):
    with open_slide(path) as slide:
        (pixels,) = windows(slide, [(0, 0)], max(slide.width, slide.height), **options)
        return pixels[: slide.height, : slide.width]


def by_openslide(path):
    with OpenSlide(path) as slide:
        return np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., :3]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "lzw", "predictor": True},
        {"compression": None, "bigtiff": True},
        {"tile": None, "rowsperstrip": 7},
        {"tile": None, "rowsperstrip": 700, "compression": None},
        {"tile": None, "rowsperstrip": 50, "compression": None, "planarconfig": "separate"},
        {"planarconfig": "separate"},
        {"compression": "jpeg2000", "compressionargs": {"reversible": True}},
    ],
    ids=str,
)
def test_tiff_layouts_give_back_their_pixels(tmp_path, options):
    planar = options.get("planarconfig") == "separate"
    options = {"tile": (128, 128), "compression": "zlib", "photometric": "rgb"} | options
    tifffile.imwrite(tmp_path / "a.tif", IMAGE.transpose(2, 0, 1) if planar else IMAGE, **options)
    assert np.array_equal(whole(tmp_path / "a.tif"), IMAGE)


@pytest.mark.parametrize("colours", ["ycbcr", "rgb"])
def test_jpeg_follows_the_container_and_equals_openslide(tmp_path, colours):
    arguments = {"level": 90, "outcolorspace": colours}
    path = write_tiff(tmp_path / "a.tif", IMAGE, compression="jpeg", compressionargs=arguments)
    assert isinstance(open_slide(path), TiffSlide)
    assert np.array_equal(whole(path), by_openslide(path))
    assert np.abs(whole(path).astype(int) - IMAGE).mean() < 3


def test_aperio_ycbcr_jpeg2000_has_true_colours(tmp_path):
    tile = np.asarray(Image.fromarray(IMAGE[256:512, 256:512]).convert("YCbCr"))
    stream = imagecodecs.jpeg2k_encode(tile, codecformat="j2k", reversible=True, mct=False)
    tifffile.imwrite(
        tmp_path / "a.svs",
        iter([stream]),
        shape=tile.shape,
        dtype="uint8",
        tile=(256, 256),
        compression=33003,
        photometric="rgb",
        description="Aperio Image Library\n256x256|MPP = 0.5",
        metadata=None,
    )
    assert np.abs(whole(tmp_path / "a.svs").astype(int) - IMAGE[256:512, 256:512]).max() <= 3


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_transparent_areas_are_white(tmp_path, suffix):
    rgba = np.zeros((200, 200, 4), np.uint8)
    rgba[:, 100:], rgba[:, 150:] = (200, 100, 150, 255), (100, 0, 0, 128)
    Image.fromarray(rgba).save(tmp_path / f"a.{suffix}")
    pixels = whole(tmp_path / f"a.{suffix}")
    assert pixels[0, [0, 100, 150]].tolist() == [[255, 255, 255], [200, 100, 150], [177, 127, 127]]


@pytest.mark.parametrize("reader", [TiffSlide, OpenSlideSlide])
@pytest.mark.parametrize("level", [0, 1, 2])
def test_readers_agree_far_from_the_origin_of_an_odd_pyramid(tmp_path, reader, level):
    path = write_tiff(tmp_path / "a.tif", gradient(2063, 1551), scales=(1, 4, 16))
    scale = 4**level
    x, y = 1700 // scale, 1200 // scale
    with reader(path) as slide:
        assert [found.scale_numerator for found in slide.levels] == [1, 4, 16]
        (pixels,) = windows(slide, [(x, y)], 16, level)
    expected = tifffile.imread(path, key=level)[y : y + 16, x : x + 16]
    assert np.abs(pixels.astype(int) - expected).max() <= (reader is OpenSlideSlide and level > 0)


def test_a_level_padded_to_whole_tiles_is_not_read(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for side, kind in ((1536, 0), (512, 1)):  # A quarter, 384, padded: it looks like a third.
            writer.write(gradient(side, side), tile=(256, 256), subfiletype=kind, metadata=None)
    with open_slide(tmp_path / "a.tif") as slide:
        assert [level.index for level in slide.levels] == [0]


@pytest.fixture(scope="module")
def lossless(tmp_path_factory):
    return write_tiff(tmp_path_factory.mktemp("slide") / "a.tif", IMAGE)


@given(
    corners=st.lists(
        st.tuples(st.integers(-40, 920), st.integers(-40, 720)), min_size=1, max_size=9
    ),
    side_px=st.integers(50, 300),
    spare_blocks=st.integers(0, 20),
)
def test_any_windows_under_any_capacity(lossless, corners, side_px, spare_blocks):
    padded = np.pad(IMAGE, ((40, 400), (40, 400), (0, 0)), constant_values=255)
    with open_slide(lossless) as slide:
        least, _ = WindowReader.least_bytes(slide, slide.levels[0], side_px, 1)
        found = windows(
            slide, corners, side_px, capacity_bytes=least + spare_blocks * 128 * 128 * 3
        )
    for (x, y), pixels in zip(corners, found, strict=True):
        assert np.array_equal(pixels, padded[y + 40 :, x + 40 :][:side_px, :side_px])


def test_each_block_is_decoded_once_and_then_released(lossless):
    decoded = Counter()

    class Counting(TiffSlide):
        def read_block(self, level, row, column):
            decoded[row, column] += 1
            return super().read_block(level, row, column)

    corners = np.mgrid[:700:100, :900:100].reshape(2, -1).T[:, ::-1]
    with Counting(lossless) as slide:
        reader = WindowReader(slide, slide.levels[0], 200, corners, POOL, 1 << 28)
        held = []
        for start in range(0, len(corners), 3):
            reader.read(range(start, start + 3), len)
            held.append(len(reader._blocks))
    assert (len(decoded), set(decoded.values())) == (6 * 8, {1})
    assert (max(held) <= 3 * 8, held[-1]) == (True, 0)


@pytest.mark.parametrize("reader", [TiffSlide, OpenSlideSlide])
def test_a_damaged_tile_spoils_only_its_own_windows(tmp_path, reader):
    path = write_tiff(tmp_path / "a.tif", IMAGE, compression="jpeg")
    damage_tiles(path, {8 * 3 + 3})
    with reader(path) as slide:
        found = windows(slide, [(256, 384), (384, 384), (512, 384), (0, 0)], 128)
    assert [pixels is None for pixels in found] == [False, True, False, False]


def test_an_icc_profile_applies_only_when_asked(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    assert ImageCms.ImageCmsProfile(BytesIO(swapped))
    path = write_tiff(tmp_path / "a.tif", IMAGE, iccprofile=swapped)
    assert np.array_equal(whole(path), IMAGE)
    assert np.abs(whole(path, to_srgb=True).astype(int) - IMAGE[..., ::-1]).max() <= 1


def aperio(fields):
    return {"description": f"Aperio Image Library\n900x700|{fields}", "mpp": None}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mpp": 0.25}, 0.25),
        ({"resolution": ((101600, 2),) * 2, "resolutionunit": "inch"}, 0.5),
        (aperio("AppMag = 20|MPP = 0.234"), 0.234),
        (aperio("AppMag = 40|MPP = 0,2527"), 0.2527),
        ({"mpp": None}, "does not state"),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, "does not state"),
        (aperio("AppMag = 20"), "does not state"),
        (aperio("MPP = 1000"), "no slide's resolution"),
        (aperio("AppMag = 40|MPP = 2.5"), "disagree"),
    ],
    ids=str,
)
def test_resolution_is_converted_or_asked_for(tmp_path, options, expected):
    with open_slide(write_tiff(tmp_path / "a.tif", IMAGE, **options)) as slide:
        if isinstance(expected, float):
            assert resolve_mpp(slide, fallback_mpp=9).mpp == pytest.approx(expected)
            return
        assert resolve_mpp(slide, fallback_mpp=0.4).mpp == 0.4
        with pytest.raises(SlideError, match=f"{expected}.*fallback_mpp"):
            resolve_mpp(slide, None)


def test_unequal_axes_are_refused(tmp_path):
    path = write_tiff(tmp_path / "a.tif", IMAGE, resolution=(20000, 40000))
    with open_slide(path) as slide, pytest.raises(SlideError, match="not square"):
        resolve_mpp(slide, 0.5)


def test_ome_pyramid_with_units_and_a_label(tmp_path):
    sizes = {f"PhysicalSize{axis}": 250 for axis in "XY"} | {
        f"PhysicalSize{a}Unit": "nm" for a in "XY"
    }
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(IMAGE, tile=(128, 128), subifds=1, metadata=sizes)
        writer.write(IMAGE[::2, ::2], tile=(128, 128), subfiletype=1)
        writer.write(
            np.zeros((175, 225, 3), np.uint8), tile=(128, 128), metadata={"Name": "label image"}
        )
    with open_slide(tmp_path / "a.ome.tif") as slide:
        assert resolve_mpp(slide, None).mpp == 0.25
        assert slide.level_sizes == [(900, 700), (450, 350)]


@pytest.mark.parametrize(
    ("shape", "dtype", "axes", "message"),
    [
        ((4, 64, 64), "uint16", "CYX", "fluorescence image with 4"),
        ((5, 64, 64, 3), "uint8", "ZYXS", "z-stack of 5"),
        ((64, 64), "uint8", "YX", "greyscale"),
        ((64, 64, 3), "uint16", "YXS", "16-bit"),
    ],
)
def test_other_kinds_of_image_are_named(tmp_path, shape, dtype, axes, message):
    kind = "rgb" if "S" in axes else "minisblack"
    tifffile.imwrite(
        tmp_path / "a.ome.tif", np.zeros(shape, dtype), photometric=kind, metadata={"axes": axes}
    )
    with pytest.raises(SlideError, match=message):
        open_slide(tmp_path / "a.ome.tif")


@pytest.mark.parametrize(
    ("keep", "message"), [(0, "empty, damaged"), (6, "damaged"), (60_000, "cut short")]
)
def test_truncated_files_are_named(tmp_path, lossless, keep, message):
    (tmp_path / "a.svs").write_bytes(lossless.read_bytes()[:keep])
    with pytest.raises(SlideError, match=message):
        open_slide(tmp_path / "a.svs")


def test_real_jpeg_slide_equals_openslide(data):
    path = data / "slides/CMU-1-Small-Region.svs"
    assert isinstance(open_slide(path), TiffSlide)
    assert np.array_equal(whole(path), by_openslide(path))


def test_real_jpeg2000_and_ome_slides_equal_their_references(data):
    svs, ome = data / "slides/TCGA-CR-7395-01A-01-TS1.svs", data / "slides/OS-1-detail.ome.tif"
    assert np.array_equal(whole(svs), by_openslide(svs))
    assert np.array_equal(whole(ome), tifffile.imread(ome))


def test_tiffs_that_tifffile_decodes_to_other_pixels_are_refused(tmp_path):
    image = gradient(256, 256)
    write_tiff(tmp_path / "ycbcr.tif", image, photometric="ycbcr", subsampling=(1, 1))
    with pytest.raises(SlideError, match="YCbCr without JPEG"):
        open_slide(tmp_path / "ycbcr.tif")
    tifffile.imwrite(tmp_path / "a.ome.tif", image, photometric="rgb")
    xml = tifffile.tiffcomment(tmp_path / "a.ome.tif")
    uuid = re.search('UUID="([^"]*)"', xml)[1]
    link = f'<TiffData IFD="0" PlaneCount="1"><UUID FileName="a.ome.tif">{uuid}</UUID></TiffData>'
    xml = re.sub("<TiffData[^>]*/>", link, xml.replace(uuid, f"{uuid}0"))
    tifffile.imwrite(tmp_path / "b.ome.tif", image // 2, description=xml, metadata=None)
    with pytest.raises(SlideError, match="lies in other files"):
        open_slide(tmp_path / "b.ome.tif")


def test_a_bad_icc_profile_does_not_stop_openslide(tmp_path):
    path = write_tiff(tmp_path / "a.tiff", gradient(256, 256), iccprofile=b"not a profile")
    with OpenSlideSlide(path) as slide:
        assert slide.icc_profile == b"not a profile"
