"""The fast path: a TIFF's compressed tiles or strips, read by offset and decoded directly."""

from copy import copy
from math import prod
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import BinaryIO

import numpy as np
import simplejpeg
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffFile, TiffPage

from pathforge.core.io.slides.base import (
    WHITE,
    Pixels,
    Slide,
    UnreadableBlockError,
    exact_levels,
    on_white,
)
from pathforge.core.io.slides.tiff_header import (
    main_series,
    page_size,
    pyramid_pages,
    stated_resolution,
)
from pathforge.planner import PyramidLevel
from pathforge.utils.errors import SlideError

_LEAST_BLOCK_ROWS = 64
# A tile seldom says whether it is RGB or YCbCr. This marker passes on what the container says.
_ADOBE_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\0\0\0\0"


class TiffSlide(Slide):
    """Aperio, OME and plain TIFF files, tiled or in strips."""

    def __init__(self, path: Path) -> None:
        self._path, self._shrink = path, 1
        self._idle_files: SimpleQueue[BinaryIO] = SimpleQueue()
        with TiffFile(path) as tiff:
            main = main_series(tiff)
            self._pages = pyramid_pages(tiff, main)
            if any(
                page.parent is not tiff for page in self._pages
            ):  # tifffile follows OME's links.
                raise SlideError("Its image lies in other files. Export it as one OME-TIFF.")
            self.declared_mpp, self.objective_power = stated_resolution(tiff, main)
            self.icc_profile = main.keyframe.iccprofile
            self._decoders = [page.decode for page in self._pages]
        self._jpeg_headers = list(map(_jpeg_header, self._pages))
        base = self._pages[0]
        self.level_sizes = [page_size(page) for page in self._pages]
        self.levels = tuple(filter(self._is_unpadded, exact_levels(self.level_sizes)))
        if len(base.dataoffsets) < prod(base.chunked):
            raise SlideError("The file is damaged: its header lists too few tiles for its size.")
        if np.add(base.dataoffsets, base.databytecounts).max() > path.stat().st_size:
            raise SlideError("The file is cut short. Copy or download it again.")

    @property
    def is_raw_ycbcr(self) -> bool:
        """Whether it decodes to YCbCr. Only a JPEG decoder turns that into RGB."""
        page = self._pages[0]
        is_jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG) and page.shaped[-1] > 1
        is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and not is_jpeg
        return is_ycbcr or page.compression == COMPRESSION.APERIO_JP2000_YCBC

    @property
    def has_gaps(self) -> bool:
        """Whether a reduced level lacks tiles, which OpenSlide draws from the level below."""
        return any(0 in page.databytecounts for page in self._pages[1:])

    def block_shape(self, level: int) -> tuple[int, int]:
        page = self._pages[level]
        if page.is_tiled:
            return page.tilelength // self._shrink, page.tilewidth // self._shrink
        rows = 1 if _is_raw_strips(page) else page.rowsperstrip
        return rows * -(-_LEAST_BLOCK_ROWS // rows), page.imagewidth

    def read_block(self, level: int, row: int, column: int) -> Pixels:
        page = self._pages[level]
        separate = page.planarconfig == PLANARCONFIG.SEPARATE
        try:
            planes = [
                self._read_plane(level, plane, row, column)
                for plane in range(page.samplesperpixel if separate else 1)
            ]
        except (ValueError, RuntimeError, IndexError) as error:  # Codecs raise the first two.
            raise UnreadableBlockError(str(error)) from error
        pixels = np.concatenate(planes, axis=2) if separate else planes[0]
        if pixels.shape[2] == 3:
            return pixels
        if EXTRASAMPLE.UNSPECIFIED in page.extrasamples:
            return pixels[..., :3]
        return on_white(pixels, premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples)

    def halved(self, level: PyramidLevel) -> Slide | None:
        page = self._pages[level.index]
        is_even = page.is_tiled and page.tilelength % 2 == page.tilewidth % 2 == 0
        if not (is_even and self._jpeg_headers[level.index]):
            return None
        view = copy(self)  # It shares this slide's files.
        view._shrink = 2
        return view

    def close(self) -> None:
        while not self._idle_files.empty():
            self._idle_files.get().close()

    def _is_unpadded(self, level: PyramidLevel) -> bool:
        """A level padded to whole tiles can fit a wrong scale by chance."""
        height, width = self.block_shape(level.index)
        if level.index == 0 or level.width % width or level.height % height:
            return True
        return (
            level.scale_numerator.bit_count() == 1 and level.width * level.height > width * height
        )

    def _read_plane(self, level: int, plane: int, row: int, column: int) -> Pixels:
        page = self._pages[level]
        height, width = self.block_shape(level)
        if page.is_tiled:
            down, across = (
                -(-page.imagelength // page.tilelength),
                -(-page.imagewidth // page.tilewidth),
            )
            return self._decode(level, (plane * down + row) * across + column, height, width)
        top, bottom = row * height, min((row + 1) * height, page.imagelength)
        step = page.rowsperstrip
        first = plane * -(-page.imagelength // step)
        parts = []
        for strip in range(top // step, -(-bottom // step)):
            start, end = max(top, strip * step), min(bottom, (strip + 1) * step)
            if _is_raw_strips(page):  # One strip may be the whole image, so read only these rows.
                row_bytes = width * page.shaped[-1]
                offset = page.dataoffsets[first + strip] + (start - strip * step) * row_bytes
                data = self._read(offset, (end - start) * row_bytes)
                parts.append(np.frombuffer(data, np.uint8).reshape(end - start, width, -1))
            else:
                parts.append(self._decode(level, first + strip, end - start, width))
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def _decode(self, level: int, index: int, height: int, width: int) -> Pixels:
        page = self._pages[level]
        if not page.databytecounts[index]:
            return np.full((height, width, page.shaped[-1]), WHITE, np.uint8)
        data = self._read(page.dataoffsets[index], page.databytecounts[index])
        pixels: Pixels
        if header := self._jpeg_headers[level]:
            # Unlike imagecodecs, simplejpeg refuses a truncated stream instead of greying it.
            pixels = simplejpeg.decode_jpeg(
                header + data[2:],
                **{"min_height": height, "min_width": width} if self._shrink > 1 else {},
            )
            return pixels[:height, :width]
        segment = self._decoders[level](data, index, jpegtables=page.jpegtables)[0]
        assert segment is not None
        pixels = segment[0, :height, :width]
        return pixels

    def _read(self, offset: int, count: int) -> bytes:
        # A handle for each thread lets reads overlap on a slow file system.
        try:
            file = self._idle_files.get_nowait()
        except Empty:
            file = self._path.open("rb")
        try:
            file.seek(offset)
            return file.read(count)
        finally:
            self._idle_files.put(file)


def _jpeg_header(page: TiffPage) -> bytes | None:
    """Return what must take the place of each tile's first marker, if the page is colour JPEG."""
    if page.compression != COMPRESSION.JPEG or page.shaped[-1] != 3:
        return None
    transform = b"\0" if page.photometric == PHOTOMETRIC.RGB else b"\1"
    return b"\xff\xd8" + _ADOBE_MARKER + transform + (page.jpegtables or b"")[2:-2]


def _is_raw_strips(page: TiffPage) -> bool:
    return page.compression == COMPRESSION.NONE and page.predictor == 1
