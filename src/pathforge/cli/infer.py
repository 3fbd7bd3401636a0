"""``pathforge predict``, ``pathforge infer`` and ``pathforge view``."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pathforge.cli.common import (
    ConfigOption,
    LogLevel,
    LogOption,
    OverwriteOption,
    command,
    exit_on,
    new_app,
    run_alone,
)
from pathforge.utils.errors import InputError

if TYPE_CHECKING:
    from pathforge.policy.prediction import PredictionResult

app = new_app("Predict for a table of slides.")


FallbackMpp = Annotated[float | None, typer.Option(help="For slides with no resolution.")]
RegionsDir = Annotated[Path | None, typer.Option(help="A folder of QuPath GeoJSON.")]
Unannotated = Annotated[
    bool, typer.Option("--allow-unannotated", help="Detect the tissue where regions are expected.")
]
Heatmaps = Annotated[bool, typer.Option(help="Write each slide's picture and GeoJSON.")]
Explainers = Annotated[list[str] | None, typer.Option("--explainer", help="A further heatmap.")]
Plugins = Annotated[
    list[str] | None, typer.Option("--plugin", help="A module or .py file to import.")
]
EncoderOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--encoder-option",
        metavar="KEY=VALUE",
        help="Such as model_path=DIR or trust_remote_code=true.",
    ),
]
TrustImported = Annotated[
    bool, typer.Option("--trust-imported-features", help="Accept features that have no recipe.")
]


def predict(
    model: Annotated[Path, typer.Argument(help="A model package, or a project for its best one.")],
    inputs: Annotated[list[Path], typer.Argument(help="Slides, folders or .h5 artifacts.")],
    output: Annotated[Path, typer.Option(help="The folder to write in.")],
    fallback_mpp: FallbackMpp = None,
    regions_dir: RegionsDir = None,
    allow_unannotated: Unannotated = False,
    one_sample: Annotated[
        str | None, typer.Option(metavar="NAME", help="Join all slides into one bag.")
    ] = None,
    heatmaps: Heatmaps = True,
    explainers: Explainers = None,
    plugins: Plugins = None,
    encoder_options: EncoderOptions = None,
    trust_imported_features: TrustImported = False,
    overwrite: OverwriteOption = False,
    log_level: LogOption = LogLevel.INFO,
) -> None:
    """Predict and draw heatmaps for slides, folders or artifacts."""
    with command(log_level):
        from pathforge.policy import inference

        result = inference.predict(
            model,
            inputs,
            output,
            fallback_mpp=fallback_mpp,
            regions_dir=regions_dir,
            allow_unannotated=allow_unannotated,
            one_sample=one_sample,
            plugins=plugins or (),
            **_options(heatmaps, explainers, encoder_options, trust_imported_features, overwrite),
        )
        _show(result)


@app.command()
def run(
    config: ConfigOption,
    input_csv: Annotated[Path, typer.Option(help="A table of slides, with or without labels.")],
    model: Annotated[Path | None, typer.Option(help="By default, the project's best.")] = None,
    output: Annotated[Path | None, typer.Option(help="By default, under the project.")] = None,
    heatmaps: Heatmaps = True,
    explainers: Explainers = None,
    encoder_options: EncoderOptions = None,
    trust_imported_features: TrustImported = False,
    overwrite: OverwriteOption = False,
    log_level: LogOption = LogLevel.INFO,
) -> None:
    """Predict for a table of slides, and score those that have labels."""
    with command(log_level):
        from pathforge.policy.inference import InferencePolicy

        options = _options(
            heatmaps, explainers, encoder_options, trust_imported_features, overwrite
        )
        _show(InferencePolicy(config, model, **options).execute(input_csv, output))


def view(
    folder: Annotated[Path, typer.Argument(help="A project, prediction or index folder.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 0,
    index: Annotated[Path | None, typer.Option(help="Find similar slides in this index.")] = None,
    plugins: Plugins = None,
    log_level: LogOption = LogLevel.INFO,
) -> None:
    """Browse a folder's slides, heatmaps and similar slides."""
    with command(log_level):
        from pathforge.policy.viewing import Viewer

        viewer = Viewer(folder, port, plugins or (), index)
        typer.echo(viewer.url)
        typer.echo("Open that address; Ctrl-C stops. From another machine, first run:", err=True)
        typer.echo(f"  ssh -L {viewer.port}:127.0.0.1:{viewer.port} THIS_HOST", err=True)
        viewer.serve()


def view_hint(folder: Path) -> str:
    """Return the line that tells how to open a folder in the viewer."""
    # After `make demo` the program is installed, but not on the PATH.
    program = "pathforge" if shutil.which("pathforge") else sys.argv[0]
    return f"Browse it: {shlex.join([program, 'view', str(folder)])}"


def parse_encoder_options(pairs: list[str] | None) -> dict[str, object]:
    """Read each ``KEY=VALUE`` of ``--encoder-option``."""
    encoder_options: dict[str, object] = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--encoder-option takes KEY=VALUE, not {pair!r}.")
        encoder_options[key] = {"true": True, "false": False}.get(value.lower(), value)
    return encoder_options


def _options(
    heatmaps: bool,
    explainers: list[str] | None,
    pairs: list[str] | None,
    trusts: bool,
    overwrite: bool,
) -> dict[str, Any]:
    return {
        "heatmaps": heatmaps,
        "explainers": explainers or (),
        "encoder_options": parse_encoder_options(pairs),
        "trust_imported_features": trusts,
        "overwrite": overwrite,
    }


def _show(result: "PredictionResult") -> None:
    typer.echo(result)
    typer.echo(view_hint(result.folder))
    exit_on(result.failures)


def main() -> None:
    """Run ``pathforge-infer``."""
    run_alone(run)
