import pytest

from pathforge import Config
from pathforge.utils.errors import InputError

BASE = """\
experiment:
  annotation_file: table.csv
datasets:
  - {name: 007, artifacts_dir: out}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
        return Config.from_yaml(tmp_path / "config.yaml")

    return load


def test_paths_start_at_the_file_and_names_stay_text(load, tmp_path):
    config = load(BASE.replace("table.csv", "table.csv\n  label_column: no"))
    assert config.experiment.annotation_file == tmp_path / "table.csv"
    assert config.experiment.project_root == tmp_path / "experiments"
    assert (config.datasets[0].name, config.experiment.label_column) == ("007", "no")


def test_values_as_people_type_them(load):
    config = load(
        BASE + "splits:\nmil: {epochs: 020}\n"
        "benchmark_parameters: {tile_px: 224, lr: [1e-4, 1e-4, 3e-4], color_norm: [None, macenko]}"
    )
    grid = config.benchmark_parameters
    assert (grid.tile_px, grid.color_norm) == ([224], [None, "macenko"])
    assert (grid.mil_axes, config.mil.epochs) == ({"lr": [1e-4, 3e-4]}, 20)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(load, encoding):
    text = BASE.replace("007", "Zürich").replace("\n", "\r\n")
    assert load(text, encoding).datasets[0].name == "Zürich"


@pytest.mark.parametrize("name", ["款床咳傅款床咳傅", "aф", "ьЫлвЕ"])
def test_odd_words_in_utf8_are_not_taken_for_another_encoding(load, name):
    assert load(BASE.replace("007", name)).datasets[0].name == name


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("mil: {epoch: 3}", "mil.epoch: unknown key. Did you mean 'epochs'"),
        ("tile_px: 3", "belongs under benchmark_parameters"),
        ("hf_key: secret", "HF_TOKEN"),
        ("mil: {epochs: yes}", "should be a number"),
        ("mil: {lr: .nan}", "finite"),
        ("mil: {lr: 1, lr: 2}", "line 5: lr is given twice"),
        ("mil:\n\tlr: 1", "not tabs"),
        ("benchmark_parameters: {mil: [abmil]}", "Did you mean 'ABMIL'"),
        ("benchmark_parameters: {tile_mpp: [0,5]}", "greater than 0"),
        ("benchmark_parameters: {feature_extraction: [{uni: {model_pth: x}}]}", "'model_path'"),
        (
            "benchmark_parameters: {feature_extraction: [uni, {uni: {pooling: mean}}]}",
            "both be stored",
        ),
        ("benchmark_parameters: {lr: [1, 2]}\nmil: {lr: 3}", "keep one"),
        ("slide_processing: {overlap_px: 256}", "below it"),
        ("slide_processing: {overlap_px: 8, stride_px: 8}", "not both"),
        ("splits: {folds: 3, column: fold}", "not both"),
        ("plugins: [absent.py]", "absent.py failed to load"),
    ],
)
def test_mistakes_name_their_cause(load, extra, message):
    with pytest.raises(InputError, match=message) as caught:
        load(BASE + extra)
    assert "secret" not in str(caught.value)


def test_all_problems_come_at_once(load):
    with pytest.raises(InputError) as caught:
        load("experiment: {project_name: ../up, task: clasification}")
    assert len(caught.value.problems) == 4


def test_saving_round_trips_from_another_folder(load, tmp_path):
    config = load(
        BASE + "benchmark_parameters: {feature_extraction: [a/b, {uni: {model_path: w}}]}"
    )
    config.save_yaml(tmp_path / "elsewhere" / "saved.yaml")
    assert (
        Config.from_yaml(tmp_path / "elsewhere" / "saved.yaml").model_dump() == config.model_dump()
    )


def test_slurm_settings_stay_as_typed_and_on_their_line(tmp_path):
    def execution(text):
        head = "experiment: {annotation_file: a.csv}\ndatasets: [{name: a, artifacts_dir: a}]\n"
        (tmp_path / "c.yaml").write_text(f"{head}execution: {text}")
        return Config.from_yaml(tmp_path / "c.yaml").execution

    found = execution("{slurm: {account: 0123}, resources: {aggregation: {time: 12:00:00}}}")
    job = found.resources.of("aggregation")
    assert (found.slurm.account, job.time, job.gpus) == ("0123", "12:00:00", 0)
    with pytest.raises(InputError, match="partition"):
        execution('{slurm: {partition: "gpu\\nrm x"}}')
