"""``pathforge``."""

from typing import Annotated

import typer

from pathforge import __version__
from pathforge.cli import benchmark, features, infer, optimize, project, retrieval
from pathforge.cli.common import new_app

app = new_app("From slides and labels to tile features and an honest ranking of MIL models.")
app.command()(benchmark.demo)
app.command()(project.init)
app.command()(project.check)
app.command("list")(project.list_)
app.command()(project.schema)
app.command()(project.plan)
app.command()(infer.predict)
app.command()(infer.view)
app.add_typer(features.app, name="features")
app.add_typer(benchmark.app, name="benchmark")
app.add_typer(optimize.app, name="optimize")
app.add_typer(infer.app, name="infer")
app.add_typer(retrieval.app, name="retrieval")


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        typer.echo(__version__)
        raise typer.Exit


def main() -> None:
    """Run ``pathforge``."""
    app()
