"""Search an index for a slide or an artifact."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pathforge.config import SlideProcessingConfig
from pathforge.core.datasets import WSI
from pathforge.core.datasets.annotations import loose_slide
from pathforge.core.datasets.lookup import without_suffix
from pathforge.core.evaluation.hits import TileMatch
from pathforge.core.io.h5 import read_inventory
from pathforge.core.io.slides import SLIDE_SUFFIXES
from pathforge.core.io.tables import write_table
from pathforge.core.slide_processing.jobs import Tiling
from pathforge.inference.manifest import FeatureRecord
from pathforge.policy.feature_records import extract_as_recorded, loose_config
from pathforge.slide_retrieval.entries import EntryJob, represent
from pathforge.slide_retrieval.index import IndexedSample, SlideIndex
from pathforge.slide_retrieval.types import RetrievalRepresentation
from pathforge.utils.errors import InputError, Problems, SlideError
from pathforge.utils.registries import populate_dynamic_registries
from pathforge.utils.terminal import Printable, text_table

_COLUMNS = "rank", "sample", "score", "dataset", "patient", "label", "matching_tiles"


@dataclass(frozen=True)
class Neighbour:
    """A hit, with what the index knows of its sample."""

    sample: IndexedSample
    score: float
    matches: tuple[TileMatch, ...]


@dataclass(frozen=True, repr=False)
class SearchResult(Printable):
    """The nearest samples, best first."""

    neighbours: list[Neighbour]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A row for each hit. A match reads ``x,y>x,y``, from the query's tile to the hit's."""
        rows = []
        for rank, found in enumerate(self.neighbours, 1):
            sample, pairs = found.sample, []
            for match in found.matches:
                slide = f"{sample.slides[match.hit.member].name}:" * (len(sample.slides) > 1)
                pairs.append(f"{match.query.x},{match.query.y}>{slide}{match.hit.x},{match.hit.y}")
            cells = rank, sample.name, found.score, sample.dataset, sample.patient, sample.label
            rows.append(dict(zip(_COLUMNS, (*cells, " ".join(pairs)), strict=True)))
        return rows

    def __str__(self) -> str:
        return text_table(self.rows) if self.neighbours else "The index has no other sample."

    def write_csv(self, path: str | Path) -> None:
        """Write the rows."""
        write_table(Path(path), _COLUMNS, self.rows)


def search_index(
    index: SlideIndex | str | Path,
    slide: str | Path,
    *,
    k: int | None = None,
    candidates: int | None = None,
    exclude_patient: str | None = None,
    fallback_mpp: float | None = None,
    regions_dir: str | Path | None = None,
    allow_unannotated: bool = False,
    encoder_options: Mapping[str, Any] | None = None,
    trust_imported_features: bool = False,
    plugins: Iterable[str] = (),
) -> SearchResult:
    """Return the samples most like a slide file, a DICOM folder or an ``.h5`` artifact.

    Nothing is kept of the slide. To search many times, pass an open :class:`SlideIndex`.
    """
    populate_dynamic_registries(plugins)
    index, path = index if isinstance(index, SlideIndex) else SlideIndex.open(index), Path(slide)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    excluded = [s.name for s in index.manifest.samples if s.patient == exclude_patient]
    if exclude_patient is not None and not excluded:
        raise InputError(f"The index has no patient {exclude_patient!r} to exclude.")
    features, artifact = features_of(index), path
    with tempfile.TemporaryDirectory(prefix="pathforge-") as scratch:
        if path.suffix != ".h5":
            if not features.identity:
                raise InputError("The index holds imported features, so it cannot take raw slides.")
            config = loose_config(
                features,
                encoder_options or {},
                Path(scratch),
                fallback_mpp,
                regions_dir,
                allow_unannotated,
            )
            name = without_suffix(path.resolve().name, SLIDE_SUFFIXES)
            wsi = loose_slide(config.datasets[0], name, path)
            for failure in extract_as_recorded(features, config, [wsi], owner="index").failures:
                raise SlideError(failure)
            artifact = wsi.artifact_path
        problems = Problems()
        with problems.collecting(f"{path}: "):
            query = represent_for(index, artifact, trust_imported=trust_imported_features)
        problems.raise_any()
    hits = index.search(query, excluded, k, candidates)
    return SearchResult([Neighbour(index.sample(h.sample_id), h.score, h.matches) for h in hits])


def features_of(index: SlideIndex) -> FeatureRecord:
    """Return the recipe of an index's features."""
    try:
        return FeatureRecord.model_validate(index.manifest.recipe.features)
    except ValidationError as error:
        raise InputError(f"The manifest of {index.folder} is damaged: {error}") from error


def represent_for(
    index: SlideIndex, artifact: Path, *, trust_imported: bool
) -> RetrievalRepresentation:
    """Represent an artifact as the index's own samples were, if its features agree with theirs."""
    features, recipe = features_of(index), index.manifest.recipe
    job = EntryJob(
        sample_id=artifact.stem,
        aggregation_level="slide",
        slides=(WSI(dataset="", slide=artifact.stem, row=-1, artifact_path=artifact),),
        tiling=Tiling(features.tile_px, features.tile_mpp, features.tile_px),
        features=features.found_in(
            read_inventory(artifact), trust_imported=trust_imported, owner="index"
        ),
        representation=recipe.representation,
        seed=recipe.random_state,
        settings=SlideProcessingConfig(),
    )
    return represent(job)
