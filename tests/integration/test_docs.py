"""The manual's examples run, and its tables name everything."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from urllib.request import urlopen

import pytest
import typer
import yaml
from jsonschema import Draft202012Validator
from pydantic import BaseModel
from support import ROOT, blocks, page, pathforge, read_csv, tissue

from pathforge import Config, Viewer
from pathforge.cli.app import app
from pathforge.policy.search.space import SearchSpace
from pathforge.utils.registries import FEATURE_EXTRACTORS, LOSSES, MODELS

EXAMPLES = sorted((ROOT / "examples").glob("*.yaml"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def block(name, language):
    return blocks(name, language)[0]


def keys(model):
    for name, field in model.model_fields.items():
        yield name
        for kind in (field.annotation, *getattr(field.annotation, "__args__", ())):
            if (
                isinstance(kind, type)
                and issubclass(kind, BaseModel)
                and name
                not in ("feature_extraction", "retrieval_representation", "search_strategy")
            ):
                yield from keys(kind)


def test_every_key_and_name_is_documented():
    text = "".join(map(page, ("configuration", "optimization", "clusters", "retrieval")))
    assert [key for key in keys(Config) if not re.search(rf"\b{key}\b", text)] == []
    for registry, name in (
        (MODELS, "models"),
        (LOSSES, "models"),
        (FEATURE_EXTRACTORS, "encoders"),
    ):
        shipped = (key for key, entry in registry.entries.items() if isinstance(entry.target, str))
        assert [
            k for k in shipped if f"`{k.split(':')[-1].removeprefix('Sklearn')}`" not in page(name)
        ] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")
    ):
        assert (found := path.parent / target if target else path).exists()
        heading = rf"(?im)^#+ {anchor.replace('-', ' ')}$"
        assert not anchor or re.search(heading, found.read_text("utf-8"))


def test_configuration_examples_are_valid():
    settings = yaml.safe_load(block("configuration", "yaml"))
    assert Config.from_dict(settings).benchmark_parameters.lr == [1e-4, 5e-4]
    encoders = Config.from_dict(settings | yaml.safe_load(block("encoders", "yaml")))
    assert encoders.benchmark_parameters.feature_extraction[-1].model == "virchow2"
    settings["benchmark_parameters"] = {"mil": ["CLAM", "SklearnSVMClassifier"]}
    for name in ("models", "clusters", "optimization"):
        for example in re.findall(r"```yaml\n(.*?)```", page(name), re.DOTALL):
            config = Config.from_dict(settings | yaml.safe_load(example))
            assert "mil" in SearchSpace(config).parameters


def test_python_examples_run(project):
    (project.folder / "mine.py").write_text(block("extending", "python"))
    for number in range(10):
        project.add_slide(
            f"slide{number or ''}", tissue(number, 512), patient=number, category=number % 2
        )
    grid = {
        "feature_extraction": [{"resnet18": {"model": "colour_grid", "side": 3}}],
        "mil": ["LinearMIL"],
    }
    metrics = {"rank_by": "true_class_probability"}
    project.configure(
        {"task": "smoothed_classification"},
        grid,
        plugins=["mine.py"],
        metrics=metrics,
        mil={"epochs": 1},
    )
    code = (
        "".join(block(name, "python") for name in ("commands", "planner", "formats", "prediction"))
        + "print(features.shape, rows[0]['status'])"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=project.folder, capture_output=True, text=True
    )
    assert re.fullmatch(r"LinearMIL 0.*\n\[8, 8, 8, 8\] 6291456\n\(4, 27\) done\n", done.stdout), (
        done.stderr
    )
    assert read_csv(project.results / "benchmark_results.csv")[0]["loss"] == "Smoothed"


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_command_line_parses(path):
    for line in re.findall(r"(?m)^pathforge (.*?)(?: +#.*)?$", path.read_text(encoding="utf-8")):
        command, words = typer.main.get_command(app), shlex.split(line)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("pathforge", words)


def test_the_schema_is_current_and_agrees_with_the_validator():
    schema = json.loads((ROOT / "examples/config.schema.json").read_text(encoding="utf-8"))
    assert json.loads(pathforge("schema").stdout) == schema
    Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(schema)

    def read(text):  # Editors follow YAML 1.2, in which 1e-4 is a number.
        return yaml.safe_load(re.sub(r"\b(\d)e-", r"\1.0e-", text))

    base = {"experiment": {"annotation_file": "t"}, "datasets": [{"name": 7, "artifacts_dir": "a"}]}
    texts = [text for path in PAGES[2:] for text in blocks(path.stem, "yaml")]
    texts += [path.read_text(encoding="utf-8") for path in EXAMPLES]
    texts += ["mil:", "benchmark_parameters: {tile_px: 224, color_norm: none, mil: MyOwn}"]
    for text in texts:
        validator.validate(base | read(text))
    for text in (
        "mil: {epoch: 3}",
        "mil: {epochs: 0}",
        "mil: {dropout_p: 1}",
        "datasets: []",
        "benchmark_parameters: {tile_px: [8]}",
        "benchmark_parameters: {color_norm: [vahadane]}",
        "optimization: {sampler: Best}",
    ):
        assert not validator.is_valid(base | read(text)), text


def test_the_tutorial_and_the_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("pathforge.policy.demo._PATIENTS", {"train": 16, "test": 4})
    monkeypatch.setattr("pathforge.policy.demo._SIDE_PX", 512)
    monkeypatch.setattr(Viewer, "serve", lambda viewer: None)
    said = ""
    with chdir(tmp_path):
        for language, text in re.findall(r"```(sh|yaml)\n(.*?)```", page("tutorial"), re.DOTALL):
            if language == "yaml":
                with (tmp_path / "config.yaml").open("a") as config:
                    config.write(text)
            for line in text.splitlines() if language == "sh" else ():
                done = pathforge(line.removeprefix("pathforge "))
                assert done.exit_code == 0, done.output
                said += done.output
        monkeypatch.undo()
        exec(block("tutorial", "python"), {})
        for path in EXAMPLES:
            shutil.copytree(path.parent, "examples", dirs_exist_ok=True)
            done = pathforge(re.search(r"#   pathforge (.*)", path.read_text())[1])
            assert done.exit_code == 0, done.output
            assert (tmp_path / "pathforge-demo" / path.stem / "report.html").exists()
    assert "synthetic slides" in said and "Trials: " in said
    for name in ("pathforge-demo/prediction", "predictions"):
        assert (tmp_path / name / "synthetic-test-01a.png").exists()
    with urlopen(re.search(r"http://\S+", capsys.readouterr().out)[0] + "slides") as answer:
        assert json.load(answer)[0]["name"] == "synthetic-test-01a"
    assert "not empty" in pathforge(f"demo --output {tmp_path}").stderr
