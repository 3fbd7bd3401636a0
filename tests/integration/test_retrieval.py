"""The retrieval benchmark and its stored entries, as users run them."""

import json
import multiprocessing
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from io import BytesIO
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pytest
import torch
from PIL import Image
from support import TILING, add_cohort, blocks, gradient, pathforge, read_csv, tissue, write_tiff
from torch import nn

from pathforge import Config
from pathforge.core.experiments import build_tiling_id
from pathforge.policy.retrieval import RetrievalPolicy
from pathforge.policy.retrieval.entries import entry_jobs
from pathforge.slide_retrieval.entries import load_entry, store_entry
from pathforge.utils.errors import InputError

TASK = {"task": "slide_retrieval"}
HOSTILE = "=1+<img src=x onerror=alert(1)>"


@pytest.fixture
def bags(project):
    """Eight patients of two slides, all both queries and references."""
    add_cohort(project, patients=8, slides_each=2)
    project.datasets = {"main": "query_reference"}
    return project


def score(project, experiment=(), grid=(), **sections):
    return RetrievalPolicy(project.configure(TASK | dict(experiment), grid, **sections)).score()


def found(result):
    hits = zip(result.queries, result.runs[0].hits, strict=True)
    return {query.name: [hit.sample_id for hit in own] for query, own in hits}


def stored(project, name, level="slide"):
    path = project.artifacts / "slide_retrieval" / level / f"{name}.h5"
    return h5py.File(BytesIO(path.read_bytes()))[f"bags/{TILING}"]


def test_a_benchmark_writes_its_tables_files_and_report(project):
    project.datasets = {"old": "reference", "new": "query"}
    add_cohort(project, 12, "old")
    add_cohort(project, 6, "new", seed=1)
    project.add_bag(
        HOSTILE, np.ones((3, 8)), **project.rows[12] | {"patient": "x", "slide": HOSTILE}
    )
    project.add_bag("blank", np.eye(8), **project.rows[0] | {"category": "", "slide": "blank"})
    project.add_bag("glass", np.ones((0, 8)), **project.rows[0] | {"slide": "glass"})
    grid = {
        "retrieval_representation": ["prototypes", {"HSHR-features": {"n_patches": 4}}],
        "search_strategy": ["rerank", {"retccl": {"k": 2, "cosine_threshold": 0.1}}],
    }
    sections = {
        "evaluation": {"metrics": ["hit_at_1", "map_at_5"]},
        "metrics": {"rank_by": "precision_at_3"},
        "slide_retrieval": {"visualization_metadata_columns": ["share"], "search_workers": 2},
    }
    assert "7 queries, 13 references" in project.run("check", experiment=TASK).output
    done = project.run("benchmark run", experiment=TASK, grid=grid, **sections)
    assert (done.exit_code, "1 unlabelled, 1 empty" in done.stdout) == (0, True)
    rows = read_csv(project.results / "benchmark_results.csv")
    values = [float(row["objective_value"]) for row in rows]
    assert values == sorted((float(row["precision_at_3"]) for row in rows), reverse=True)
    assert values[0] > 0.8
    labels = {row["slide"]: row["category"] for row in project.rows}
    for row in rows:
        assert row["uses_reference_labels"] == str(row["search_strategy"] == "retccl")
        assert float(row["map_at_5_low"]) <= float(row["map_at_5"]) <= float(row["map_at_5_high"])
        folder = project.results / row["run_dir"]
        assert folder.parent.parts[-3:-1] == (f"{TILING}_colours", row["retrieval_representation"])
        sheet = openpyxl.load_workbook(folder / "query_results.xlsx").active
        header, *lines = sheet.values
        assert header[:3] == ("query_sample_id", "rank_1_sample_id", "rank_1_score")
        assert (sheet["A2"].value, sheet["A2"].data_type) == (HOSTILE, "s")
        assert len(header) > 1 + 2 * 2  # As deep as the metrics, whatever k is.
        scores = json.loads((folder / "evaluation_metrics.json").read_text())["metrics"]
        right = [labels[line[0]] == labels[hit] for line in lines for hit in line[1:6:2] if hit]
        assert scores["precision_at_3"]["micro"] == pytest.approx(sum(right) / 3 / 7)
        assert scores["map_at_5"]["counts_per_label"] == {"benign": 4, "tumour": 3}
        assert (folder / "matches.csv").exists() == (row["search_strategy"] == "rerank")
    page = (project.results / "report.html").read_text("utf-8")
    assert ("hshr-features (n_patches 4) + rerank" in page, "share: 0.0" in page) == (True, True)
    assert ("<img src=x" in page, page.count("<details")) == (False, 4)
    assert len(read_csv(project.results / "comparisons.csv")) == 6
    assert "retrieval search" in pathforge(f"predict {project.results} x --output y").stderr

    project.rows[0]["category"] = "tumour"
    project.run("benchmark run", experiment=TASK, grid=grid, **sections)
    assert len(list(project.results.rglob("manifest.json"))) == 8


def test_a_combination_names_its_tiling(bags):
    assert build_tiling_id(score(bags).runs[0].combo) == "256px_0.5mpp"


def test_each_level_excludes_what_it_names(bags):
    for number, row in enumerate(bags.rows):
        row["case"] = "" if number == 15 else f"case-{number // 4}"
    grid, own = {"search_strategy": [{"rerank": {"k": 99}}]}, ["main-00-0", "main-00-1"]
    for level, hidden in {
        "none": [],
        "slide": own[:1],
        "patient": own,
        "case": [*own, "main-01-0", "main-01-1"],
    }.items():
        result = score(bags, grid=grid, slide_retrieval={"exclusion_level": level})
        assert sorted({row["slide"] for row in bags.rows} - set(found(result)[own[0]])) == hidden
    assert len(found(result)["main-07-1"]) == 15
    assert not set(own) & set(found(score(bags))[own[0]])
    assert [path.name for path in bags.results.iterdir()] == ["slides.csv"]


def test_finding_itself_earns_a_query_nothing(project):
    for number in range(6):
        project.add_bag(f"s{number}", np.eye(6)[[number] * 2], category=number)
    sections = {"slide_retrieval": {"exclusion_level": "none"}}
    result = score(project, grid={"search_strategy": [{"rerank": {"k": 1}}]}, **sections)
    assert (found(result)["s0"][0], len(found(result)["s0"]), result.runs[0].value) == ("s0", 6, 0)


def test_patients_are_entries_of_their_slides(bags):
    bags.rows[0]["patient"] = bags.rows[1]["patient"] = "../12/345"
    result = score(
        bags, {"aggregation_level": "patient"}, {"retrieval_representation": "sdm-features"}
    )
    assert len(found(result)["../12/345"]) == 7
    assert len(list(bags.artifacts.glob("slide_retrieval/patient/*.h5"))) == 8
    group = stored(bags, "main-01", "patient")["retrieval_representations"]
    ((name, entry),) = group["colours_sdm-features_bf21a9e8fbc5a384"].items()
    extras, slides = entry["additional_data"], ["main-01-0", "main-01-1"]
    assert (name[:8], extras["dataset_name"][()]) == ("members_", b"main")
    assert extras["source_slide_ids"].asstr()[()].tolist() == slides
    features = np.concatenate([bags.stored(slide)[1] for slide in slides])
    assert np.array_equal(entry["embedding"], features[extras["selected_indices"][()]])


def test_entries_follow_their_features_and_seed(bags):
    def precompute(**experiment):
        grid = {
            "retrieval_representation": "hshr-features",
            "search_strategy": ["rerank", "retccl"],
        }
        return bags.run("retrieval representations", experiment=experiment, grid=grid).stdout

    assert "16 done, 0 reused" in precompute()
    assert "0 done, 16 reused" in precompute()
    alone = [sys.executable, "-c", "from pathforge.cli.retrieval import main; main()"]
    assert b"16 reused" in subprocess.check_output([*alone, "--config", bags.config])
    whole = np.arange(80.0).reshape(10, 8)
    for features in (whole, whole[::-1]):  # The second has the same sums.
        bags.add_bag("main-00-0", features)
        bags.rows.pop()
        assert "1 done, 15 reused" in precompute()
        (entry,) = stored(bags, "main-00-0")["retrieval_representations"].values()
        assert np.array_equal(
            entry["embedding"], features[entry["additional_data/selected_indices"]]
        )
    assert "16 done" in precompute(random_state=1)
    assert "16 reused" in precompute()


def test_processes_can_meet_on_one_file(bags):
    grid = {
        "retrieval_representation": [
            {"splice-features": {"percentile_threshold": p}} for p in range(6)
        ]
    }
    policy = RetrievalPolicy(bags.configure(TASK, grid))
    config, study = policy.experiment.cfg, policy.study
    jobs = [
        job for combo in study.combos for job in entry_jobs(config, combo, study.samples[:1]) * 2
    ]
    assert len(pickle.dumps(jobs[0])) < 3000
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        outcomes = list(pool.map(store_entry, jobs))
    assert all(len(entry.embedding) for entry in map(load_entry, jobs, outcomes))
    assert len(stored(bags, "main-00-0")["retrieval_representations"]) == 6


def test_runs_give_what_selection_correction_needs(bags):
    result = score(bags, grid={"search_strategy": ["yottixel", "rerank"]})
    best = result.ranked[0]
    assert (result.rank_by, len(best.estimates)) == ("map_at_5", 6)
    assert (
        best.value == best.estimates["map_at_5"].value == best.resampled[0] >= result.runs[1].value
    )
    assert best.resampled.shape == best.out_of_bag.shape == (2001,)
    assert not np.allclose(best.resampled[1:], best.out_of_bag[1:], equal_nan=True)
    policy = RetrievalPolicy(bags.config)
    assert len(policy.score(without=policy.study.slides[:3]).queries) == 13
    assert result.corrected.low <= result.corrected.value <= result.corrected.high


def test_a_failed_slide_stops_the_benchmark_and_a_failed_method_does_not(bags):
    bags.rows.append(bags.rows[0] | {"slide": "absent"})
    done = bags.run("benchmark run", experiment=TASK)
    assert (done.exit_code, "allow_failed_slides" in done.stderr) == (1, True)
    grid = {"retrieval_representation": ["yottixel-rgb", "prototypes"]}
    done = bags.run("benchmark run", experiment=TASK | {"allow_failed_slides": True}, grid=grid)
    rows = read_csv(bags.results / "benchmark_results.csv")
    assert (done.exit_code, [row["status"] for row in rows]) == (1, ["success", "failed"])
    assert "needs the slide's pixels" in rows[1]["error"]


def test_a_copy_under_another_patient_is_refused(bags):
    bags.add_bag("copy", bags.stored("main-00-0")[1], **bags.rows[2] | {"slide": "copy"})
    with pytest.raises(InputError, match="same slide"):
        score(bags)
    bags.rows[-1] |= {"patient": "main-00", "category": "benign"}
    assert not score(bags).failures


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"grid": {"search_strategy": ["yotixel"]}}, "Did you mean 'yottixel'"),
        ({"grid": {"search_strategy": [{"retccl": {"cosine": 1}}]}}, "unknown parameter"),
        ({"grid": {"search_strategy": [{"retccl": {"cosine_threshold": 7}}]}}, "from 0 to 1"),
        ({"grid": {"search_strategy": [{"rerank": {"k": 2.5}}]}}, "whole number"),
        ({"grid": {"search_strategy": [{"rerank": {"k": True}}]}}, "whole number"),
        ({"grid": {"search_strategy": [{"rerank": 3}]}}, "its parameters"),
        ({"grid": {"search_strategy": ["sish"]}}, "weights_dir"),
        ({"evaluation": {"metrics": ["map_at_0"]}}, "map_at_5"),
        ({"evaluation": {"label_column": "organ"}}, "no column 'organ'"),
        ({"metrics": {"rank_by": "auroc"}}, "no retrieval metric"),
        ({"slide_retrieval": {"exclusion_level": "case"}}, "no column 'case'"),
        ({"slide_retrieval": {"visualization_metadata_columns": ["age"]}}, "no column 'age'"),
        ({"experiment": TASK | {"patient_column": "person"}}, "no column 'person'"),
        ({"experiment": {"task": "classification"}}, "which is for slide_retrieval"),
        ({"dataset": {"used_for": "query"}}, "used_for: reference"),
        ({"dataset": {"used_for": "testing"}}, "use reference, query"),
        (
            {
                "experiment": TASK | {"aggregation_level": "patient"},
                "slide_retrieval": {"exclusion_level": "slide"},
            },
            "needs aggregation_level: slide",
        ),
    ],
)
def test_bad_settings_are_refused_before_any_work(project, settings, message):
    project.rows = [{"slide": name, "patient": name, "category": name} for name in "ab"]
    project.datasets = {"main": "query_reference"}
    for command in ("benchmark run", "check"):
        done = project.run(command, **{"experiment": TASK} | settings)
        assert (done.exit_code, message in done.output) == (2, True), done.output


def test_choices_are_validated_lightly_and_survive_saving(project):
    searches = ["rerank", {"Rerank": {"k": 10.0}}, {"retccl": {"cosine_threshold": 1}}]
    config = Config.from_yaml(project.configure(TASK, {"search_strategy": searches}))
    choices = config.benchmark_parameters.search_strategy
    assert [str(choice) for choice in choices] == ["rerank", "retccl (cosine_threshold 1)"]
    assert repr(choices[1].params["cosine_threshold"]) == "1.0"
    config.save_yaml(project.config)
    assert Config.from_yaml(project.config).model_dump() == config.model_dump()
    code = f"""
import sys, pathforge
pathforge.Config.from_yaml({str(project.config)!r})
assert "numpy" not in sys.modules
import pathforge.policy.retrieval
assert not {{"torch", "faiss", "sklearn", "matplotlib"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert "cosine_threshold 0.7" in pathforge("list retrieval").stdout


def test_the_manuals_examples_run(bags):
    settings, plugin = blocks("retrieval", "yaml")[0], blocks("extending", "python")[1]
    (bags.folder / "mine.py").write_text(plugin)
    bags.config.write_text(settings)
    assert len(Config.from_yaml(bags.config).benchmark_parameters.search_strategy) > 1
    grid = {"retrieval_representation": [{"first": {"count": 3}}], "search_strategy": "mean"}
    bags.configure(TASK, grid, plugins=["mine.py"])
    command = [Path(sys.executable).with_name("pathforge-benchmark"), "--config", bags.config]
    assert b"first (count 3) + mean" in subprocess.check_output(command)


def test_colour_descriptors_and_pictures(project):
    for number in range(3):
        project.add_slide(f"s{number}", tissue(number, 768), patient=number, category=number % 2)
    (project.folder / "some.csv").write_text("slide\ns1.tiff\n")
    evaluation = {
        "visualization": ["retrieval_results", "retrieval_representation"],
        "visualization_subset_file": "some.csv",
    }
    grid = {"retrieval_representation": ["yottixel-rgb", "splice-rgb"]}
    assert (
        project.run("benchmark run", experiment=TASK, grid=grid, evaluation=evaluation).exit_code
        == 0
    )
    pictures = list(project.results.rglob("*.png"))
    assert [path.name for path in pictures] == ["s1.png"] * 4
    assert all(
        np.asarray(Image.open(path).convert("RGB"))[..., 1].mean() < 245 for path in pictures
    )
    assert (project.results / "report.html").read_text("utf-8").count("data:image/jpeg") > 3

    for seed in (0, 8):  # A changed slide gets new descriptors.
        write_tiff(project.slides / "s0.tiff", image := tissue(seed, 768))
        assert project.run("retrieval representations", grid=grid).exit_code == 0
        (coords, features), bag = project.stored("s0"), stored(project, "s0")
        tiles = np.array([image[y : y + 256, x : x + 256] for x, y in coords[:, :2]]) / 255
        small = tiles.reshape(-1, 32, 8, 32, 8, 3).mean((2, 4))
        assert np.allclose(bag["descriptors/mean_rgb"], tiles.mean((1, 2)), atol=1e-6)
        assert np.allclose(bag["descriptors/mean_std_rgb"][:, 3:], small.std((1, 2)), atol=1e-3)
        for entry in bag["retrieval_representations"].values():
            rows = entry["additional_data/selected_indices"][()]
            assert np.array_equal(entry["embedding"], features[rows])
            assert np.array_equal(entry["additional_data/selected_coords"], coords[rows, :2])


def test_the_originals_artifacts_serve_a_benchmark_without_slides(project, data):
    shutil.copytree(
        data / "original/retrieval/artifacts", project.artifacts, copy_function=shutil.copyfile
    )
    project.rows = [{"slide": name, "patient": name, "category": name} for name in ("S1", "S2")]
    grid = {"feature_extraction": "resnet18", "retrieval_representation": "yottixel-rgb"}
    assert found(score(project, grid=grid)) == {"S1": ["S2"], "S2": ["S1"]}
    assert len(stored(project, "S1")["retrieval_representations"]) == 3


class Block(nn.Module):
    def __init__(self, n):
        super().__init__()
        first = nn.BatchNorm2d(n), nn.ReLU(), nn.Conv2d(n, n, 3, padding=1)
        self.net = nn.Sequential(*first, nn.BatchNorm2d(n), nn.ReLU(), nn.Conv2d(n, n, 1))

    def forward(self, x):
        return x + self.net(x)


def save_small_vqvae(folder, seed, width=4):
    """Save a network of SISH's layout, and return the function from a crop to its codes."""
    torch.manual_seed(seed)
    layers = []
    for inputs in (3, width, width):
        layers += [nn.Conv2d(inputs, width, 4, 2, 1), nn.ReLU(), nn.BatchNorm2d(width, momentum=1)]
    encoder = nn.Sequential(*layers, nn.Conv2d(width, width, 4, 2, 1), Block(width), Block(width))

    @torch.no_grad()
    def latent(crop):
        return (
            encoder(torch.tensor(crop / 255 * 2 - 1).float().permute(2, 0, 1)[None])[0].flatten(1).T
        )

    vectors = latent(tissue(0))[torch.randperm(4096)[:128]]
    encoder.eval()
    state = {f"module.encoder.{key}": value for key, value in encoder.state_dict().items()}
    state |= {"module.codebook.embedding.weight": vectors, "module.decoder.0.bias": vectors[0]}
    order = np.random.default_rng(seed).permutation(128)
    torch.save({"model": state, "epoch": 9}, folder / "model_9.pt")
    torch.save(dict(enumerate(order)), folder / "codebook_semantic.pt")
    return lambda crop: torch.cdist(latent(crop), vectors).argmin(1).numpy(), order


def test_sish_from_pixels_to_hits(project):
    images = [tissue(0, 512), tissue(1, 512) // 2 + gradient(512, 512) // 3]
    for number, image in enumerate(images):
        write_tiff(project.add_slide(f"s{number}", image, patient=number, category=number), image)
    grid = {"retrieval_representation": "hshr-features", "search_strategy": ["yottixel", "sish"]}
    sections = {"slide_retrieval": {"weights_dir": "."}}
    for seed in (0, 1):  # Other weights give other keys.
        codes_of, order = save_small_vqvae(project.folder, seed)
        result = score(project, grid=grid, **sections)
        assert [len(hits) for run in result.runs for hits in run.hits] == [1] * 4
        bag, (coords, _) = stored(project, "s1"), project.stored("s1")
        latents = bag["descriptors/sish_vqvae_latent"]
        contract = [latents.attrs[key] for key in ("crop_px", "crop_mpp", "crop_alignment")]
        assert (contract, latents.shape) == ([1024, 0.5, "source_tile_center"], (len(coords), 4096))
        (entry,) = bag["retrieval_representations"].values()
        row, key = (
            entry["additional_data"][n][0] for n in ("selected_indices", "sish_patch_indices")
        )
        x, y = coords[row, :2]
        padded = np.pad(images[1], ((384, 384), (384, 384), (0, 0)), constant_values=255)
        assert len(set(latents[row])) > 10
        assert (latents[row] == codes_of(padded[y : y + 1024, x : x + 1024])).mean() > 0.99
        codes, sums = torch.tensor(order[latents[row].astype(int)]).reshape(1, 64, 64), []
        for _ in range(3):
            codes = nn.functional.avg_pool2d(codes.double(), 2).long()
            sums.append(int(codes.sum()))
        assert key == sums[0] + 10**6 * sums[1] + 10**11 * sums[2]

    write_tiff(project.slides / "s0.tiff", tissue(0, 512), mpp=1.0)
    assert "SISH needs 0.5" in score(project, grid=grid | {"tile_mpp": 1.0}, **sections).failures[0]

    class Payload:
        def __reduce__(self):
            return Path.touch, (project.folder / "ran",)

    for content, message in (({"model": Payload()}, "never run"), ({"model": {}}, "not SISH's")):
        torch.save(content, project.folder / "model_9.pt")
        with pytest.raises(InputError, match=message):
            score(project, grid=grid, **sections)
    assert not (project.folder / "ran").exists()
