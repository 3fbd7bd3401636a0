"""Computing one sample's entry, unless a current one is stored."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pathforge.config import SlideProcessingConfig
from pathforge.config.retrieval import RepresentationChoice
from pathforge.core.datasets import WSI
from pathforge.core.datasets.bags import Bag
from pathforge.core.io.h5 import FileHandleH5, open_artifact
from pathforge.core.io.h5.mapping import MappedFeatures
from pathforge.core.io.h5.values import Json
from pathforge.core.io.slide_retrieval.retrieval_representations import read_entry_recipe
from pathforge.core.slide_processing.jobs import Tiling
from pathforge.slide_retrieval.descriptors.base import DescriptorBase
from pathforge.slide_retrieval.descriptors.cache import TiledSlide
from pathforge.slide_retrieval.descriptors.colour import MeanRGB, MeanStdRGB
from pathforge.slide_retrieval.descriptors.sish import SISHLatent
from pathforge.slide_retrieval.io import (
    load_slide_retrieval_representation,
    save_slide_retrieval_representation,
)
from pathforge.slide_retrieval.representation_strategies.base import Selection, Tiles
from pathforge.slide_retrieval.representation_strategies.storage import (
    build_retrieval_representation_entry_id,
    build_retrieval_representation_id,
    sample_artifact_path,
)
from pathforge.slide_retrieval.types import RetrievalRepresentation
from pathforge.utils.digests import digest_of
from pathforge.utils.errors import SlideError
from pathforge.utils.registries import RETRIEVAL_REPRESENTATIONS

# Raise it when a strategy's result changes, so that stored entries are computed again.
_REVISION = 1
_ROWS_PROBED = 8
_COLOURS = {descriptor.name: descriptor for descriptor in (MeanRGB(), MeanStdRGB())}


@dataclass(frozen=True, kw_only=True)
class EntryJob:
    """One sample under one representation. With ``sish_weights_dir`` it gets SISH's keys too."""

    sample_id: str
    aggregation_level: str
    slides: tuple[WSI, ...]
    tiling: Tiling
    features: str
    representation: RepresentationChoice
    seed: int
    settings: SlideProcessingConfig
    sish_weights_dir: Path | None = None

    @cached_property
    def path(self) -> Path:
        """The retrieval artifact."""
        folder = self.slides[0].artifact_path.parent
        return sample_artifact_path(folder, self.aggregation_level, self.sample_id)

    @property
    def params(self) -> Json:
        """What the identifier hashes. Each seed has its own entries, so runs never fight."""
        return self.representation.params | ({"_random_state": self.seed} if self.seed else {})

    @cached_property
    def address(self) -> dict[str, Any]:
        """Where the entry is in its artifact."""
        return {
            "tile_id": self.tiling.id,
            "representation_id": build_retrieval_representation_id(
                self.features, self.representation.name, self.params
            ),
            "entry_id": build_retrieval_representation_entry_id(
                [wsi.slide for wsi in self.slides], aggregation_level=self.aggregation_level
            ),
        }


@dataclass(frozen=True)
class EntryOutcome:
    """What became of a job. ``recipe`` identifies all that the entry was made from."""

    status: Literal["done", "reused", "failed"]
    recipe: Json
    error: str = ""


def current_entry(job: EntryJob) -> EntryOutcome | None:
    """Return the outcome of a job whose entry is stored and needs no work."""
    if not job.path.exists():
        return None
    recipe = _Source(job).recipe
    with open_artifact(job.path) as handle:
        return EntryOutcome("reused", recipe) if _is_current(handle, job, recipe) else None


def store_entry(job: EntryJob) -> EntryOutcome:
    """Compute and store a job's entry. Any number of processes may do so at once."""
    source = _Source(job)
    representation = source.represent()
    with open_artifact(job.path, "a") as handle:
        # Another process may have stored it meanwhile, perhaps with keys that this one lacks.
        if not _is_current(handle, job, source.recipe):
            save_slide_retrieval_representation(
                retrieval_artifact=handle,
                **job.address,
                representation=representation,
                params=job.params,
                recipe=source.recipe,
            )
    return EntryOutcome("done", source.recipe)


def load_entry(job: EntryJob, outcome: EntryOutcome) -> RetrievalRepresentation:
    """Return the entry that :func:`store_entry` reported, but for its bulky ``group_ids``."""
    with open_artifact(job.path) as handle:
        found = load_slide_retrieval_representation(retrieval_artifact=handle, **job.address)
        if found is None or not _is_current(handle, job, outcome.recipe):
            raise SlideError(f"{job.path} changed during the run. Run again.")
        del found.additional_data["group_ids"]
    return replace(found, sample_id=job.sample_id)


def represent(job: EntryJob) -> RetrievalRepresentation:
    """Compute a job's representation, without storing it."""
    return _Source(job).represent()


def _is_current(handle: FileHandleH5, job: EntryJob, recipe: Json) -> bool:
    return recipe.items() <= (read_entry_recipe(handle, **job.address) or {}).items()


class _Source:
    """A job's features and tiles, and the recipe that identifies them."""

    def __init__(self, job: EntryJob) -> None:
        self._job, entry = job, job.representation.entry
        self._bag = Bag(
            [
                MappedFeatures.locate(w.artifact_path, job.tiling.id, job.features)
                for w in job.slides
            ]
        )
        self._slides = [TiledSlide.read(wsi, job.tiling, job.settings) for wsi in job.slides]
        self._colour = _COLOURS[entry.descriptor] if entry.descriptor else None
        self._sish = SISHLatent(job.sish_weights_dir) if job.sish_weights_dir else None
        content = [
            _REVISION,
            entry.code_digest,
            [_features_digest(part) for part in self._bag.parts],
            [slide.coords_digest for slide in self._slides],
            self._colour and _sources(self._slides, self._colour),
        ]
        self.recipe: Json = {"source": digest_of(content)}
        if self._sish:
            self.recipe["sish"] = digest_of(_sources(self._slides, self._sish))

    def represent(self) -> RetrievalRepresentation:
        job, features = self._job, self._bag.read()
        if not len(features) or not np.isfinite(self._bag.moments).all():
            raise SlideError("It has no tiles, or some of its features are NaN or infinite.")
        sizes = [part.stored.rows for part in self._bag.parts]
        if (self._colour or self._sish) and sizes != [len(s.coords) for s in self._slides]:
            raise SlideError("It has one vector for the whole slide, and this method needs tiles.")
        coords = np.concatenate(
            [s.coords[:n, :2] for s, n in zip(self._slides, sizes, strict=True)]
        )
        values = features
        if self._colour:
            values = np.concatenate([slide.described(self._colour) for slide in self._slides])
        select = RETRIEVAL_REPRESENTATIONS.get(job.representation.name)
        selection: Selection = select(Tiles(values, coords), job.seed, **job.representation.params)
        rows = selection.indices
        extras = {
            "selected_indices": rows,
            "selected_coords": coords[rows],
            "selected_members": np.arange(len(sizes)).repeat(sizes)[rows],
            "group_ids": selection.group_ids.astype(np.int32),
            "bag_id": np.array(job.tiling.id),
            "dataset_name": np.array(job.slides[0].dataset),
            "source_slide_ids": np.array([wsi.slide for wsi in job.slides]),
        }
        if selection.weights is not None:
            extras["weights"] = selection.weights
        if self._sish:
            latents = np.concatenate([slide.described(self._sish) for slide in self._slides])
            extras["sish_patch_indices"] = self._sish.keys(latents[rows])
        embedding = features[rows] if selection.embedding is None else selection.embedding
        return RetrievalRepresentation(job.sample_id, embedding.astype(np.float32), extras)


def _features_digest(part: MappedFeatures) -> list[str]:
    """The fingerprint is of sums, so a few rows are added to notice a change of order."""
    probed = part.array()[:: max(1, part.stored.rows // _ROWS_PROBED)]
    return [part.fingerprint, hashlib.sha256(probed.tobytes()).hexdigest()]


def _sources(slides: Sequence[TiledSlide], descriptor: DescriptorBase) -> list[str]:
    return [slide.source_of(descriptor) for slide in slides]
