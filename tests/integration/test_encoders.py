"""Loaders and runtimes, with real weights where they are public and random ones elsewhere."""

import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import save_file
from support import TILING, tissue
from torchstain.numpy.normalizers import NumpyMacenkoNormalizer, NumpyReinhardNormalizer
from torchvision import transforms

from pathforge.core.encoder_base import EncoderBase, Preprocessing
from pathforge.core.io.h5 import FileHandleH5, read_features, read_inventory, read_tissue
from pathforge.core.slide_processing.stains import normalise_stain
from pathforge.core.slide_processing.views import View, prepare_views
from pathforge.encoders import timm_models
from pathforge.encoders.files import ModelFiles, unavailable
from pathforge.encoders.pretrained import PretrainedEncoder
from pathforge.encoders.request import ModelRequest
from pathforge.encoders.runtimes.onnx import OnnxEncoder
from pathforge.encoders.runtimes.torch import TorchEncoder
from pathforge.utils.errors import InputError
from pathforge.utils.registries.encoder_cards import ENCODER_CARDS

TILE = tissue()[384:640, 384:640].copy()
NOISE = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
TIMM_CARDS = [
    name for name, card in ENCODER_CARDS.items() if card.library == "timm" and not card.without
]
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def features_of(encoder, tile=TILE):
    view = replace(View.of(encoder, None), resize=EncoderBase.resize)  # As the authors resize.
    return encoder.encode(np.stack(prepare_views(tile, 256, [view])))[0]


def in_torch(request):
    backbone = request.load() if isinstance(request, ModelRequest) else request
    return TorchEncoder(backbone, backbone.preprocessing)


def by_torchvision(tile, resize_px, interpolation, mean, std):
    steps = [
        transforms.Resize(resize_px, transforms.InterpolationMode(interpolation)),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize(mean, std),
    ]
    return transforms.Compose(steps)(Image.fromarray(tile))[None]


def cosine(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def close(found, expected):
    expected = expected.detach().numpy().ravel()
    return np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("uni", 303),
        ("uni2", 681),
        ("virchow", 631),
        ("virchow2", 631),
        ("gigapath", 1135),
        ("h-optimus-0", 1135),
        ("h0-mini", 86),
    ],
)
def test_large_architectures_have_their_published_size(name, millions):
    with torch.device("meta"):
        network = timm_models.card_network(ENCODER_CARDS[name])
    assert round(sum(parameter.numel() for parameter in network.parameters()) / 1e6) == millions


@pytest.mark.parametrize("name", TIMM_CARDS)
def test_timm_entries_load_and_pool_as_their_authors_do(name, tmp_path):
    card = ENCODER_CARDS[name]
    card = replace(card, arguments=card.arguments | {"depth": 1})
    network = timm_models.card_network(card).eval()
    torch.save(network.state_dict(), tmp_path / "weights.pth")
    encoder = in_torch(timm_models.from_card(card, ModelFiles(card.hub_id, tmp_path), None))
    tokens = network.forward_features(
        by_torchvision(NOISE, card.resize_px, card.interpolation, *card.mean_and_std)
    )
    first_patch = {"virchow": 1, "virchow2": 5}.get(name)
    expected = (
        torch.cat([tokens[:, 0], tokens[:, first_patch:].mean(1)], 1)
        if first_patch
        else tokens[:, 0]
    )
    assert encoder.recipe.dim == card.dim
    assert close(features_of(encoder, NOISE), expected)


@pytest.mark.parametrize(
    ("name", "kind", "width"),
    [
        ("phikon", "ViT", 768),
        ("phikonv2", "Dinov2", 1024),
        ("midnight", "Dinov2", 1536),
        ("hibou-b", "Dinov2WithRegisters", 768),
        ("hibou-l", "Dinov2WithRegisters", 1024),
    ],
)
def test_transformers_entries_load_and_pool_as_their_authors_do(name, kind, width, tmp_path):
    card = ENCODER_CARDS[name]
    config = getattr(transformers, f"{kind}Config")(
        hidden_size=width, num_hidden_layers=1, num_attention_heads=8
    )
    options = {"add_pooling_layer": False} if kind == "ViT" else {}
    network = getattr(transformers, f"{kind}Model")(config, **options).eval()
    network.save_pretrained(tmp_path)
    request = ModelRequest(name, str(tmp_path), trust_remote_code=card.remote_code)
    encoder = in_torch(request)
    tokens = network(
        by_torchvision(NOISE, 224, card.interpolation, *card.mean_and_std)
    ).last_hidden_state
    expected = (
        torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1) if name == "midnight" else tokens[:, 0]
    )
    assert encoder.recipe.dim == card.dim
    assert close(features_of(encoder, NOISE), expected)
    assert in_torch(request).recipe == encoder.recipe


def test_truncated_resnet_with_real_weights():
    reference = timm.create_model(
        "resnet50.tv_in1k", pretrained=True, features_only=True, out_indices=(3,)
    )
    expected = reference.eval()(by_torchvision(TILE, 224, "bilinear", *IMAGENET))[0].mean((2, 3))
    assert close(features_of(in_torch(ModelRequest("resnet50_trunc"))), expected)


def test_a_timm_hub_id_with_real_weights():
    reference = timm.create_model("resnet50.tv_in1k", pretrained=True, num_classes=0).eval()
    expected = reference(by_torchvision(TILE, 224, "bicubic", *IMAGENET))
    assert close(features_of(in_torch(ModelRequest("timm/resnet50.tv_in1k"))), expected)


def test_a_transformers_hub_id_with_real_weights_through_onnx():
    name = "facebook/dinov2-small"
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(
        Image.fromarray(TILE), return_tensors="pt"
    )
    expected = transformers.AutoModel.from_pretrained(name)(**inputs).last_hidden_state[:, 0]
    encoder = PretrainedEncoder(name)
    assert isinstance(encoder._runtime, OnnxEncoder) or encoder.device == "cuda"
    assert cosine(features_of(encoder), expected.detach().numpy()[0]) > 0.9999


@pytest.fixture
def local_resnet(tmp_path):
    (folder := tmp_path / "weights").mkdir()
    for name in ("config.json", "model.safetensors"):
        shutil.copy(hf_hub_download("timm/resnet18.a1_in1k", name), folder / name)
    return folder


@pytest.mark.skipif(torch.cuda.is_available(), reason="A GPU runs torch")
def test_local_weights_work_offline_and_later_runs_never_import_torch(
    project, local_resnet, monkeypatch
):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(project.folder / "empty"))
    code = f"""
import os, sys
from pathforge import FeatureExtractionPolicy
counts = FeatureExtractionPolicy({str(project.config)!r}).execute().counts
print(counts["done"], "torch" in sys.modules, os.environ["ORT_DISABLE_TELEMETRY"])
"""
    printed = []
    for name in "ab":
        project.add_slide(name, tissue(side_px=512))
        project.configure(grid={"feature_extraction": [{"mine": {"model_path": "weights"}}]})
        printed.append(
            subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
        )
    assert printed == ["1 True 1\n", "1 False 1\n"]
    shutil.rmtree(local_resnet)
    assert (
        "2 reused"
        in project.run(grid={"feature_extraction": [{"mine": {"model_path": "weights"}}]}).stdout
    )


def test_weights_that_do_not_fit_are_refused(local_resnet, tmp_path):
    state = timm.create_model("resnet18").state_dict()
    save_file(
        {k: v for k, v in state.items() if "layer4.1" not in k}, tmp_path / "part.safetensors"
    )
    (tmp_path / "code.pth").write_bytes(pickle.dumps(subprocess.Popen, protocol=2))
    for model, path, message in (
        ("resnet18", tmp_path / "part.safetensors", "lacks layer4.1"),
        ("resnet10t", local_resnet / "model.safetensors", "does not hold this model's weights"),
        ("resnet18", tmp_path / "code.pth", "never run"),
        ("resnet18", tmp_path / "absent.pth", "does not exist"),
    ):
        with pytest.raises(InputError, match=message):
            ModelRequest(model, str(path)).load()


def test_remote_code_runs_only_when_asked(tmp_path, monkeypatch):
    config = transformers.Dinov2Config(hidden_size=32, num_hidden_layers=1, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(tmp_path, save_original_format=False)
    transformers.BitImageProcessor().save_pretrained(tmp_path)
    settings = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(
        json.dumps(settings | {"auto_map": {"AutoModel": "own.Own"}})
    )
    (tmp_path / "own.py").write_text(
        f"from transformers import Dinov2Model\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "class Own(Dinov2Model): pass\n"
    )
    monkeypatch.setattr(
        transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / ".modules")
    )
    for request in (ModelRequest("mine", str(tmp_path)), ModelRequest("hibou-b")):
        with pytest.raises(InputError, match="trust_remote_code: true"):
            request.load()
    assert not (tmp_path / "ran").exists()
    assert in_torch(ModelRequest("mine", str(tmp_path), trust_remote_code=True)).recipe.dim == 32
    assert (tmp_path / "ran").exists()


def test_a_gated_model_says_where_to_ask(project, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(project.folder / "empty"))
    project.add_slide("a")
    result = project.run(grid={"feature_extraction": ["colours", "uni"]})
    assert "ask for access at https://huggingface.co/MahmoodLab/UNI" in result.stderr
    assert (result.exit_code, list(project.artifacts.glob("*.h5"))) == (2, [])
    assert "gated" not in str(unavailable("some/model", OSError()))


class Loud(torch.nn.Module):
    """Exceeds what float16 can hold, and has dropout."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(3, 4))
        torch.nn.init.constant_(self.layers[1].weight, 6e4)

    def forward(self, images):
        return self.layers(images.amax((2, 3)))


def test_half_precision_overflow_is_retried_and_dropout_is_off():
    encoder, tiles = TorchEncoder(Loud(), Preprocessing(input_px=256)), np.stack([TILE, NOISE])
    encoder._half = "float16"  # As on a GPU.
    features = encoder.encode(tiles, amp=True)
    assert features.max() > 65504
    assert np.array_equal(features, encoder.encode(tiles))
    assert encoder.precision(amp=True) == "float32"


@pytest.mark.parametrize(("offset", "precision"), [(0, "bfloat16"), (300, "float32")])
def test_half_precision_lasts_only_while_it_suits_the_tiles(monkeypatch, offset, precision):
    class Shifted(torch.nn.Linear):
        def forward(self, images):  # Rounding swamps a small signal on a large offset.
            return super().forward(images.mean((2, 3)) + offset) - offset * self.weight.sum(1)

    monkeypatch.setattr("pathforge.encoders.runtimes.torch.cpu_has_bfloat16", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    torch.manual_seed(0)
    encoder = TorchEncoder(Shifted(3, 16, bias=False), Preprocessing(input_px=256))
    features, exact = (encoder.encode(np.stack([TILE, NOISE]), amp=amp) for amp in (True, False))
    assert encoder.precision(amp=True) == precision
    assert np.array_equal(features, exact) == (precision == "float32")
    assert cosine(features, exact).min() >= 0.99


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
@pytest.mark.parametrize("side_px", [32, 224, 256, 448])
def test_torch_resizes_as_pillow_does(method, side_px):
    for tile in (TILE, NOISE):
        ours, pillows = (kind.resize(tile, side_px, method) for kind in (TorchEncoder, EncoderBase))
        gaps = ours.astype(int) - pillows  # Each of the two passes may round a tie the other way.
        assert np.abs(gaps).max() <= 2
        assert np.abs(gaps).mean() < 0.1
        assert abs(gaps.mean()) < 0.02


def test_stain_normalisation_is_torchstains():
    amounts = np.random.default_rng(0).gamma(2, 0.35, (256, 256, 2))
    tile = (240 * np.exp(-amounts @ [[0.65, 0.70, 0.29], [0.2, 0.9, 0.38]])).astype(np.uint8)
    reinhard = NumpyReinhardNormalizer()
    reinhard.target_means, reinhard.target_stds = (72.91, 20.83, -4.95), (18.56, 14.89, 5.68)
    for method, expected in (
        ("macenko", NumpyMacenkoNormalizer().normalize(tile, stains=False)[0]),
        ("reinhard", reinhard.normalize(tile)),
    ):
        assert np.abs(normalise_stain(tile, method).astype(int) - expected).mean() < 1


def test_the_batch_shrinks_when_the_device_is_full():
    class Hungry(torch.nn.Module):
        def forward(self, images):
            if len(images) > 3:
                raise torch.OutOfMemoryError
            return images.mean((2, 3))

    encoder, tiles = TorchEncoder(Hungry()), np.stack([NOISE // n for n in range(1, 11)])
    assert np.allclose(
        encoder.encode(tiles), [encoder.encode(tile[None])[0] for tile in tiles], atol=1e-5
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="No GPU")
def test_a_gpu_agrees_with_the_cpu():
    reference = timm.create_model("resnet18", pretrained=True, num_classes=0).eval()
    expected = reference(by_torchvision(TILE, 224, "bicubic", *IMAGENET)).detach().numpy()[0]
    encoder = PretrainedEncoder("resnet18")
    tiles = np.stack(prepare_views(TILE, 256, [View.of(encoder, None)]))
    assert encoder.device == "cuda"
    assert min(cosine(encoder.encode(tiles, amp=amp)[0], expected) for amp in (False, True)) > 0.999


@pytest.mark.parametrize("method", ["macenko", "reinhard"])
def test_stain_normalisation_converges_and_survives_near_blank_tiles(method):
    amounts = np.random.default_rng(0).gamma(2, 0.35, (256, 256, 2))
    stains = np.array([[0.65, 0.70, 0.29], [0.2, 0.9, 0.38]])
    strong, faded = ((240 * np.exp(-k * amounts @ stains)).astype(np.uint8) for k in (1, 0.6))
    before, after = (
        np.abs(f(strong).astype(int) - f(faded)).mean()
        for f in (np.asarray, lambda t: normalise_stain(t, method))
    )
    assert after < before / 2
    speck = np.full_like(TILE, 244)
    speck[:3, :3] = 90
    for tile in (
        speck,
        np.full_like(TILE, 255),
        np.zeros_like(TILE),
        np.full_like(TILE, (200, 90, 150)),
    ):
        assert np.array_equal(normalise_stain(tile, method), tile)
    assert normalise_stain(np.repeat(NOISE[..., :1], 3, 2), method).shape == TILE.shape


def test_features_match_the_originals_at_its_coordinates(project, data):
    original = data / "original/slide"
    project.artifacts.mkdir()
    shutil.copyfile(original / "full.h5", project.artifacts / "full.h5")
    project.rows.append({"slide": "full"})
    grid = {
        "feature_extraction": [{"ours": {"model": "resnet18"}}],
        "color_norm": [None, "macenko", "reinhard"],
    }
    assert "3 done" in project.run(dataset={"slides_dir": str(original)}, grid=grid).stdout
    for suffix, least in (("", 0.9999), ("_macenko", 0.99), ("_reinhard", 0.99)):
        ours, theirs = (project.stored("full", name + suffix)[1] for name in ("ours", "resnet18"))
        assert cosine(ours, theirs).min() >= least


@pytest.mark.parametrize(
    ("name", "tiles"),
    [
        ("full", {TILING: 12}),
        ("pyramid", {"224px_1mpp": 5, "224px_1.5mpp": 2}),
        ("roi", {TILING: 6}),
        ("capped_thumbnail", {TILING: 12}),
    ],
)
def test_the_originals_artifacts_open(data, name, tiles):
    path = data / "original/slide" / f"{name}.h5"
    assert {key: tiling.tiles for key, tiling in read_inventory(path).tilings.items()} == tiles
    with FileHandleH5(path, "r") as handle:
        assert all(
            read_features(handle, key, "resnet18").shape == (n, 512) for key, n in tiles.items()
        )
        assert read_tissue(handle)


def test_the_lazyslide_backend_writes_the_same_contract(project):
    project.add_slide("a", tissue(side_px=1536))
    project.add_slide("blank", np.full((512, 512, 3), 245, np.uint8))
    grid = {"tile_mpp": [0.5, 2.0], "feature_extraction": [{"theirs": {"model": "resnet18"}}]}
    result = project.run(grid=grid, slide_processing={"backend": "lazyslide"})
    assert "2 done, 0 reused, 2 empty" in result.stdout
    project.run(grid=grid | {"feature_extraction": ["resnet18"]})
    for tiling in (TILING, "256px_2mpp"):
        (coords, theirs), (_, ours) = (
            project.stored("a", name, tiling) for name in ("theirs", "resnet18")
        )
        inside = (coords[:, :2] + coords[:, 2:3] * 4 ** coords[:, 4:] <= 1536).all(1)
        assert cosine(theirs, ours)[inside].min() > 0.95  # LazySlide crops the tile a little.
    refused = project.run(grid=grid)
    assert (refused.exit_code, "made with other" in refused.stderr) == (2, True)
