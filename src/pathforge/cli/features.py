"""``pathforge features``."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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

if TYPE_CHECKING:
    from pathforge.policy.interchange import TransferResult

app = new_app("Extract, import and export tile features.")


class ExportFormat(StrEnum):
    ANNDATA = "anndata"
    TILES = "tiles"


@app.command()
def run(
    config: ConfigOption, overwrite: OverwriteOption = False, log_level: LogOption = LogLevel.INFO
) -> None:
    """Tile and encode every slide."""
    with command(log_level):
        from pathforge.policy.feature_extraction import FeatureExtractionPolicy

        policy = FeatureExtractionPolicy(config, overwrite=overwrite)
        result = policy.execute()
        typer.echo(f"{result}. See {policy.experiment.project_root / 'slides.csv'}")
        exit_on(result.failures)


@app.command()
def slide(
    config: ConfigOption,
    dataset: Annotated[str, typer.Option(help="The dataset that the slide belongs to.")],
    path: Annotated[Path, typer.Option("--input", help="A slide file or DICOM folder.")],
    overwrite: OverwriteOption = False,
    log_level: LogOption = LogLevel.INFO,
) -> None:
    """Tile and encode one slide, for array jobs."""
    with command(log_level):
        from pathforge.policy.feature_extraction import FeatureExtractionPolicy

        result = FeatureExtractionPolicy(config, overwrite=overwrite).process_slide(dataset, path)
        typer.echo(f"{result}. See {result.outcomes[0].wsi.artifact_path}")
        exit_on(result.failures)


@app.command("import")
def import_(
    config: ConfigOption,
    source: Annotated[Path, typer.Option(help="The folder with a file for each slide.")],
    name: Annotated[
        str | None, typer.Option(help="Their name; by default the one under feature_extraction.")
    ] = None,
    dataset: Annotated[str | None, typer.Option(help="Import for this dataset alone.")] = None,
    patches: Annotated[Path | None, typer.Option(help="CLAM's patches folder.")] = None,
    overwrite: OverwriteOption = False,
    log_level: LogOption = LogLevel.INFO,
) -> None:
    """Take in features from TRIDENT, CLAM, STAMP or plain arrays."""
    with command(log_level):
        from pathforge.policy.interchange import import_features

        options = {"name": name, "dataset": dataset}
        _report(import_features(config, source, patches=patches, overwrite=overwrite, **options))


@app.command()
def export(
    config: ConfigOption,
    output: Annotated[Path, typer.Option(help="The folder to write in.")],
    kind: Annotated[ExportFormat, typer.Option("--format")] = ExportFormat.ANNDATA,
    log_level: LogOption = LogLevel.INFO,
) -> None:
    """Write stored features as AnnData, or their tiles as images."""
    with command(log_level):
        from pathforge.policy.interchange import export_anndata, export_tiles

        _report((export_tiles if kind is ExportFormat.TILES else export_anndata)(config, output))


def _report(result: "TransferResult") -> None:
    typer.echo(f"{result.done} done, {len(result.failures)} failed.")
    exit_on(result.failures)


def main() -> None:
    """Run ``pathforge-features``."""
    run_alone(run)
