"""Each shortcut gives what the plain way gives."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import cv2
import h5py
import mortal
import numpy as np
import pytest
import timm
import torch
from support import TILING, ColourEncoder, add_cohort, read_csv, tissue, write_tiff

from pathforge.config import MilConfig, SlideProcessingConfig
from pathforge.core.datasets.bags import Bag, BagDataset
from pathforge.core.encoder_base import weights_digest
from pathforge.core.io.h5.mapping import MappedFeatures
from pathforge.core.slide_processing import source as source_module
from pathforge.core.slide_processing.geometry import choose_geometry
from pathforge.core.slide_processing.jobs import Tiling
from pathforge.core.slide_processing.resampling import tile_of
from pathforge.core.slide_processing.views import USUAL_VIEW
from pathforge.core.trainer_base import FitSpec
from pathforge.encoders.class_token import shorten_last_block
from pathforge.training import resident
from pathforge.training.lightning import LightningTrainer

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="No GPU")


@pytest.mark.parametrize("side_px", [250, 254, 259, 262, 300, 500, 507, 512, 517, 1034])
def test_a_tile_is_the_average_of_its_window(side_px):
    window = tissue(1, 2048)[500 : 500 + side_px, 500 : 500 + side_px]
    average = cv2.resize(window, (256, 256), interpolation=cv2.INTER_AREA)
    error = np.abs(tile_of(window, 256).astype(int) - average)
    assert error.max() <= 3 and error.mean() < 0.3


@pytest.mark.parametrize(
    ("mpp", "options", "side_px"),
    [
        (0.25, {"compression": "jpeg", "tile": (240, 240)}, 256),
        (0.2525, {"compression": "jpeg", "tile": (128, 256)}, 254),
        (0.5, {"compression": "jpeg"}, 256),
        (0.25, {}, 512),
    ],
)
def test_half_size_decoding_shows_the_same_tissue(tmp_path, mpp, options, side_px):
    path = write_tiff(tmp_path / "a.tiff", tissue(1, 2048)[500:1701, 500:1803], mpp, **options)
    with source_module.open_source(path, SlideProcessingConfig()) as source:
        geometry = choose_geometry(source.slide, mpp, Tiling(256, 0.5, 256))
        admission = source.admit(geometry, 256, [USUAL_VIEW])
        coords = np.array([(0, 0), (508, 508), (1016, 1016)])
        exact, quick = (
            source.reader(geometry, admission, coords, least_px).read(range(3), lambda w: w)
            for least_px in (None, 256)
        )
    for one, other in zip(exact, quick, strict=True):
        assert len(other) == side_px
        one, other = tile_of(one, 256).astype(int), tile_of(other, 256)
        assert np.abs(one - other).mean() < np.abs(one - np.roll(one, 1, axis=1)).mean()


def test_half_size_features_are_never_mixed_with_exact_ones(project):
    project.add_slide("a")
    write_tiff(project.slides / "a.tiff", tissue(0, 2048), 0.25, compression="jpeg")
    assert project.run().exit_code == 0
    coords, exact = project.stored("a")
    quick = {"slide_processing": {"half_size_decoding": True}}
    assert "made with half_size_decoding false, not true" in project.run(**quick).stderr
    assert project.run("features run --overwrite", **quick).exit_code == 0
    np.testing.assert_array_equal(project.stored("a")[0], coords)
    assert 0 < np.abs(project.stored("a")[1] - exact).max() < 2


@pytest.mark.parametrize(
    ("arguments", "pooling", "is_shortened"),
    [
        ({}, "pooled", True),
        ({"reg_tokens": 4, "init_values": 0.5, "qk_norm": True, "qkv_bias": False}, "cls", True),
        ({"mlp_layer": timm.layers.SwiGLUPacked, "scale_attn_norm": True}, "cls", True),
        ({"global_pool": "avg"}, "pooled", False),
        ({}, "cls_mean", False),
    ],
)
def test_a_class_token_needs_no_other_in_the_last_block(arguments, pooling, is_shortened):
    torch.manual_seed(0)
    network = timm.create_model("vit_tiny_patch16_224", depth=2, num_classes=0, **arguments).eval()
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    images = torch.randn(2, 3, 224, 224)
    expected, digest = network(images), weights_digest(network.state_dict())
    shorten_last_block(network, pooling)
    torch.testing.assert_close(network(images), expected, atol=1e-4, rtol=1e-4)
    assert (network.forward_features(images).shape[1] == 1) == is_shortened
    assert weights_digest(network.state_dict()) == digest


def test_the_next_slides_tissue_is_found_once_while_this_one_is_encoded(project, monkeypatch):
    for number in range(3):
        project.add_slide(f"s{number}", tissue(number, 1536))
    calls, second, find = [], threading.Event(), source_module.find_regions

    def counted(*arguments):
        calls.append(find(*arguments))
        if len(calls) == 2:
            second.set()
        return calls[-1]

    def waiting(self, tiles, *, amp=False, encode=ColourEncoder.encode):
        assert second.wait(60)
        return encode(self, tiles)

    monkeypatch.setattr(source_module, "find_regions", counted)
    monkeypatch.setattr(ColourEncoder, "encode", waiting)
    assert project.run(slide_processing={"feature_extraction": {"batch_size": 1}}).exit_code == 0
    assert len(calls) == 3
    together = project.stored("s2")
    (project.artifacts / "s2.h5").unlink()
    assert project.run().exit_code == 0
    for one, other in zip(together, project.stored("s2"), strict=True):
        np.testing.assert_array_equal(one, other)


def fitted(project, device="cpu", **settings):
    paths = [project.artifacts / f"{row['slide']}.h5" for row in project.rows]
    bags = [Bag([MappedFeatures.locate(path, TILING, "colours")]) for path in paths]
    mil = MilConfig(epochs=3, bag_size=16, batch_size=4, z_dim=8, dropout_p=0)
    spec = FitSpec(
        family="classification",
        model="ABMIL",
        loss="CrossEntropyLoss",
        mil=mil,
        input_dim=8,
        output_dim=2,
        seed=0,
        **settings,
    )
    data = BagDataset("", bags, np.arange(len(bags))[:, None] % 2.0, np.ones(len(bags)))
    trainer = LightningTrainer(spec)
    trainer._device = device
    trainer.fit(data, data)
    return trainer.predict(bags)


def test_compressed_bags_are_read_once_and_give_the_same_model(project, monkeypatch):
    add_cohort(project, 12, seed=41)
    monkeypatch.setattr(resident, "_LEAST_MAPPED_BYTES", 0)
    expected, name = fitted(project), f"bags/{TILING}/features/colours"
    for path in project.artifacts.glob("*.h5"):
        with h5py.File(path, "a") as file:
            features = file.pop(name)[()]
            file.create_dataset(name, data=features, compression="gzip").attrs["status"] = (
                "complete"
            )
    reads, read = [], Bag.read
    monkeypatch.setattr(Bag, "read", lambda *arguments: reads.append(1) or read(*arguments))
    monkeypatch.setattr(resident.RESIDENT, "_held", {})
    monkeypatch.setattr(resident.RESIDENT, "_held_bytes", 0)
    np.testing.assert_array_equal(fitted(project), expected)
    assert len(reads) == 12

    monkeypatch.setattr(resident.RESIDENT, "_held", {"earlier": torch.zeros(500)})
    monkeypatch.setattr(resident.RESIDENT, "_held_bytes", 2000)
    monkeypatch.setattr(resident, "_MOST_HOST_BYTES", 3000)
    np.testing.assert_array_equal(fitted(project), expected)
    assert "earlier" not in resident.RESIDENT._held and 3 < len(resident.RESIDENT._held) < 12


@needs_gpu
@pytest.mark.parametrize("settings", [{}, {"num_workers": 1}, {"mixed_precision": True}])
def test_a_fit_on_a_gpu_agrees_with_the_cpu(project, settings):
    add_cohort(project, 12, seed=42)
    np.testing.assert_allclose(fitted(project, "cuda", **settings), fitted(project), atol=0.05)
    assert settings or any(held.is_cuda for held in resident.RESIDENT._held.values())


def test_fits_side_by_side_survive_a_death_and_equal_those_in_turn(project):
    add_cohort(project, 20, signal=1.0)
    settings = {
        "plugins": ["mortal"],
        "grid": {"mil": ["MortalMIL", "MeanMIL"], "seeds": [0, 1]},
        "model_arguments": {"MortalMIL": {"folder": str(project.folder)}},
        "mil": {"epochs": 2},
        "splits": {"folds": 2},
    }
    task = {"task": "classification"}
    assert project.run("benchmark run", experiment=task, **settings).exit_code == 0
    in_turn = read_csv(project.results / "predictions.csv")

    (mark := project.folder / "die-fitting").touch()
    settings["grid"]["mil"].reverse()  # So that some fits finish before the death.
    project.configure(task, execution={"max_workers": 2, "resume": False}, **settings)
    script = project.folder / "unguarded.py"
    script.write_text(
        "import pathforge\nprint(pathforge.BenchmarkingPolicy('config.yaml').execute().failures)"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(mortal.__file__).parent)}
    done = subprocess.run(
        [sys.executable, script],
        cwd=project.folder,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.stdout == "[]\n" and not mark.exists(), done.stderr
    side_by_side = read_csv(project.results / "predictions.csv")
    assert sorted(r["prob_tumour"] for r in side_by_side) == sorted(
        r["prob_tumour"] for r in in_turn
    )
