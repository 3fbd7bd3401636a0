"""The commands that come before a run: ``init``, ``check``, ``list``, ``schema`` and ``plan``."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pathforge.cli.common import BAD_INPUT, ConfigOption, LogLevel, LogOption, command
from pathforge.utils.terminal import text_table


def init(
    slides_dir: Annotated[Path, typer.Argument(help="The folder of slides.")],
    table: Annotated[Path, typer.Argument(help="A CSV, TSV or Excel file, a row for each slide.")],
    output: Annotated[Path, typer.Option(help="The file to write.")] = Path("config.yaml"),
    label_column: Annotated[str | None, typer.Option(help="What to predict.")] = None,
    sheet: Annotated[str | None, typer.Option(help="The workbook's sheet.")] = None,
    log_level: LogOption = LogLevel.INFO,
) -> None:
    """Write a first configuration for a folder of slides and a table."""
    with command(log_level):
        from pathforge.policy.scaffold import write_starter_config

        made = write_starter_config(
            slides_dir, table, output, label_column=label_column, sheet=sheet
        )
        typer.echo("\n  ".join([f"Wrote {made.path}. Confirm these guesses in it:", *made.notes]))


def check(config: ConfigOption, log_level: LogOption = LogLevel.INFO) -> None:
    """Find every problem in the configuration, table and slides."""
    with command(log_level):
        from pathforge.policy.checking import check_project

        result = check_project(config)
        typer.echo(result)
        raise typer.Exit(BAD_INPUT if result.problems else 0)


def list_(
    kind: Annotated[
        str,
        typer.Argument(
            help="encoders, models, losses, tasks, metrics, retrieval, explainers or backends"
        ),
    ],
    config: Annotated[Path | None, typer.Option(help="Include this file's plugins.")] = None,
    log_level: LogOption = LogLevel.INFO,
) -> None:
    """Show what a configuration can name, and what is usable here."""
    with command(log_level):
        from pathforge.config import Config
        from pathforge.policy.listing import list_components

        if config:
            Config.from_yaml(config)
        listed = list_components(kind)
        rows = [
            {"name": c.name, "usable": "no" if c.remedy else "yes", "about": c.summary}
            for c in listed
        ]
        typer.echo(text_table(rows))
        for remedy in dict.fromkeys(c.remedy for c in listed if c.remedy):
            first, *others = (c.name for c in listed if c.remedy == remedy)
            typer.echo(f"For {first}{f' and {len(others)} more' if others else ''}, {remedy}")
        if kind == "encoders":
            typer.echo("Any timm name, such as resnet18, and any Hugging Face id also works.")


def schema() -> None:
    """Print the configuration's JSON Schema, for an editor."""
    from pathforge.config.schema import config_schema

    typer.echo(json.dumps(config_schema(), indent=2))


def plan(
    slide: Annotated[Path, typer.Argument(help="A slide file or DICOM folder.")],
    tile_px: int = 256,
    tile_mpp: float = 0.5,
    overlap_px: int | None = None,
    fallback_mpp: float | None = None,
    segmentation_method: str | None = None,
    min_tissue_percent: int | None = None,
    regions: Annotated[Path | None, typer.Option(help="A QuPath GeoJSON file.")] = None,
    memory_budget_mb: int | None = None,
    log_level: LogOption = LogLevel.INFO,
) -> None:
    """Print a slide's tile plan as JSON, without pixels or names."""
    with command(log_level):
        from pathforge.policy.audit import audit_plan

        settings = {
            "overlap_px": overlap_px,
            "segmentation_method": segmentation_method,
            "min_tissue_percent": min_tissue_percent,
            "memory_budget_mb": memory_budget_mb,
        }
        audit = audit_plan(
            slide,
            tile_px=tile_px,
            tile_mpp=tile_mpp,
            fallback_mpp=fallback_mpp,
            regions=regions,
            slide_processing={key: value for key, value in settings.items() if value is not None},
        )
        typer.echo(json.dumps(audit))
