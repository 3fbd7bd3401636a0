"""``pathforge benchmark`` and ``pathforge demo``."""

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
from pathforge.cli.infer import view_hint

if TYPE_CHECKING:
    from pathforge.reports.ranking import Ranking

app = new_app("Rank MIL models, or retrieval methods, on a cohort.")


@app.command()
def run(
    config: ConfigOption, overwrite: OverwriteOption = False, log_level: LogOption = LogLevel.INFO
) -> None:
    """Extract what is missing, fit the grid, rank it and report."""
    with command(log_level):
        from pathforge.policy.benchmarking import BenchmarkingPolicy

        _show(BenchmarkingPolicy(config, overwrite=overwrite).execute())


def demo(
    output: Annotated[Path, typer.Option(help="A new folder to work in.")] = Path("pathforge-demo"),
    log_level: LogOption = LogLevel.INFO,
) -> None:
    """Run the main job on a small synthetic cohort."""
    with command(log_level):
        from pathforge.policy.demo import run_demo

        result, picture = run_demo(output)
        _show(result, f"Heatmap: {picture}")


def _show(result: "Ranking[Any]", *more: str) -> None:
    typer.echo("\n".join([str(result), *more, view_hint(result.folder)]))
    exit_on(result.failures)


def main() -> None:
    """Run ``pathforge-benchmark``."""
    run_alone(run)
