"""``pathforge retrieval``."""

from pathlib import Path
from typing import Annotated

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
from pathforge.cli.infer import (
    EncoderOptions,
    FallbackMpp,
    Plugins,
    RegionsDir,
    TrustImported,
    Unannotated,
    parse_encoder_options,
    view_hint,
)

app = new_app("Find similar slides.")


@app.command()
def representations(
    config: ConfigOption, overwrite: OverwriteOption = False, log_level: LogOption = LogLevel.INFO
) -> None:
    """Precompute the entries of every representation in the grid."""
    with command(log_level):
        from pathforge.policy.retrieval import RetrievalPolicy

        tally = RetrievalPolicy(config, overwrite=overwrite).precompute()
        counts = (f"{tally.counts[status]} {status}" for status in ("done", "reused", "failed"))
        typer.echo(f"Entries: {', '.join(counts)}.")
        exit_on(tally.failures)


@app.command()
def index(
    config: ConfigOption,
    output: Annotated[
        Path | None, typer.Option(help="The index's folder; by default, index in the project.")
    ] = None,
    overwrite: OverwriteOption = False,
    log_level: LogOption = LogLevel.INFO,
) -> None:
    """Build a search index, or add to one."""
    with command(log_level):
        from pathforge.policy.retrieval import build_index

        result = build_index(config, output, overwrite=overwrite)
        typer.echo(f"{result.folder} holds {result.samples} sample(s), {result.added} of them new.")
        typer.echo(view_hint(result.folder))
        exit_on(result.failures)


@app.command()
def search(
    index: Annotated[Path, typer.Argument(help="An index's folder.")],
    slide: Annotated[Path, typer.Argument(help="A slide file, DICOM folder or .h5 artifact.")],
    k: Annotated[int | None, typer.Option("--top-k", "-k", min=1, help="How many hits.")] = None,
    candidates: Annotated[int | None, typer.Option(min=1, help="How many to re-rank.")] = None,
    exclude_patient: Annotated[str | None, typer.Option(help="Skip this patient's.")] = None,
    output: Annotated[Path | None, typer.Option(help="Also write the hits as CSV.")] = None,
    fallback_mpp: FallbackMpp = None,
    regions_dir: RegionsDir = None,
    allow_unannotated: Unannotated = False,
    plugins: Plugins = None,
    encoder_options: EncoderOptions = None,
    trust_imported_features: TrustImported = False,
    log_level: LogOption = LogLevel.INFO,
) -> None:
    """Print the slides of an index that are most like one."""
    with command(log_level):
        from pathforge.policy.retrieval import search_index

        result = search_index(
            index,
            slide,
            k=k,
            candidates=candidates,
            exclude_patient=exclude_patient,
            fallback_mpp=fallback_mpp,
            regions_dir=regions_dir,
            allow_unannotated=allow_unannotated,
            encoder_options=parse_encoder_options(encoder_options),
            trust_imported_features=trust_imported_features,
            plugins=plugins or (),
        )
        typer.echo(result)
        if output:
            result.write_csv(output)


def main() -> None:
    """Run ``pathforge-slide-retrieval-representations``."""
    run_alone(representations)
