"""``pathforge optimize``."""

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
    from pathforge.reports.optimization import SearchSummary

app = new_app("Tune the whole pipeline with Optuna.")


@app.command()
def run(
    config: ConfigOption, overwrite: OverwriteOption = False, log_level: LogOption = LogLevel.INFO
) -> None:
    """Run the trials that the study lacks, then score the winner and report."""
    with command(log_level):
        from pathforge.policy.optimization import OptimizationPolicy

        _show(OptimizationPolicy(config, overwrite=overwrite).execute())


@app.command()
def worker(
    config: ConfigOption,
    trials: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    log_level: LogOption = LogLevel.INFO,
) -> None:
    """Run trials of a study that other workers share."""
    with command(log_level):
        from pathforge.policy.optimization import OptimizationPolicy
        from pathforge.reports.optimization import tally

        typer.echo(tally(OptimizationPolicy(config).work(trials)))


@app.command()
def finalize(config: ConfigOption, log_level: LogOption = LogLevel.INFO) -> None:
    """Score the winner of the workers' trials and report."""
    with command(log_level):
        from pathforge.policy.optimization import OptimizationPolicy

        _show(OptimizationPolicy(config).finalize())


def _show(search: "SearchSummary") -> None:
    typer.echo(search)
    exit_on(search.failures)


def main() -> None:
    """Run ``pathforge-optimize``."""
    run_alone(run)
