"""Compare what is asked for with what is stored, before any work."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product

from pathforge.core.datasets import WSI
from pathforge.core.experiments import Experiment
from pathforge.core.io.h5 import Inventory, read_inventory
from pathforge.core.io.h5.values import Json
from pathforge.core.io.slides import slide_digest
from pathforge.core.slide_processing.jobs import BagJob, FeatureSet, SlideJob, Tiling
from pathforge.core.slide_processing.recipes import (
    difference,
    identity_of,
    tiling_conflict,
    tiling_recipe,
)
from pathforge.policy.outcomes import SlideOutcome
from pathforge.utils.errors import SlideError, cause_of, some_of
from pathforge.utils.progress import progress

logger = logging.getLogger(__name__)

# Given a feature set and its stored recipes: the identity to hold them to, or None to trust them.
IdentityLookup = Callable[[FeatureSet, list[Json], bool], Json | None]


@dataclass
class Survey:
    """The outcomes that need no work, the jobs for the rest, and the settings in conflict."""

    settled: list[SlideOutcome] = field(default_factory=list)
    jobs: dict[WSI, SlideJob] = field(default_factory=dict)
    conflicts: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def problems(self) -> list[str]:
        """A message for each conflict."""
        return [
            f"The stored {conflict}, for {some_of(list(dict.fromkeys(slides)))}. "
            "Restore the setting, use another artifacts_dir, or replace them with --overwrite."
            for conflict, slides in self.conflicts.items()
        ]


def survey_slides(experiment: Experiment, slides: Sequence[WSI], look_up: IdentityLookup) -> Survey:
    """Plan the missing work. Work in conflict is planned as if it were to be replaced."""
    survey, held = Survey(), {}
    wanted = list(product(experiment.tilings, experiment.feature_sets))
    with progress("Checking stored work", len(slides)) as advance:
        for wsi in slides:
            try:
                held[wsi] = _current_inventory(wsi)
            except (SlideError, OSError) as error:
                cause = cause_of(error)
                survey.settled += [SlideOutcome(wsi, *pair, "failed", cause) for pair in wanted]
            advance(1)

    identities = {}
    for feature_set in experiment.feature_sets:
        recipes, is_needed = [], False
        for (wsi, inventory), tiling in product(held.items(), experiment.tilings):
            tiles = inventory.tilings.get(tiling.id)
            stored = tiles.features.get(feature_set.name) if tiles else None
            recipes += [stored.recipe] if stored and stored.recipe else []
            is_needed |= stored is None and wsi.path is not None
        identities[feature_set] = look_up(feature_set, recipes, is_needed)

    for wsi, inventory in held.items():
        bags = [
            _bag_job(survey, experiment, wsi, inventory, t, identities) for t in experiment.tilings
        ]
        if (lacking := tuple(bag for bag in bags if bag.feature_sets)) and wsi.path:
            survey.jobs[wsi] = SlideJob(
                slide_path=wsi.path,
                artifact_path=wsi.artifact_path,
                bags=lacking,
                fallback_mpp=wsi.fallback_mpp,
                regions_path=wsi.regions_path,
                expected=inventory.slide,
            )
            continue
        for bag in lacking:
            survey.settled += [
                SlideOutcome(wsi, bag.tiling, feature_set, "failed", wsi.absence)
                for feature_set in bag.feature_sets
            ]
    return survey


def _current_inventory(wsi: WSI) -> Inventory:
    inventory = read_inventory(wsi.artifact_path)
    if inventory.slide and wsi.path and slide_digest(wsi.path) != inventory.slide["digest"]:
        logger.warning("The file of %s has changed, so its stored work is out of date.", wsi.slide)
        return Inventory()
    return inventory


def _bag_job(
    survey: Survey,
    experiment: Experiment,
    wsi: WSI,
    inventory: Inventory,
    tiling: Tiling,
    identities: dict[FeatureSet, Json | None],
) -> BagJob:
    settings, tiles = experiment.cfg.slide_processing, inventory.tilings.get(tiling.id)
    if tiles is None:
        return BagJob(tiling, tuple(identities))
    recipe = tiling_recipe(settings, tiling, wsi.regions_path, wsi.fallback_mpp)
    if conflict := tiling_conflict(tiles, recipe, settings):
        survey.conflicts[f"tiles {tiling.id} were made with {conflict}"].append(wsi.slide)
        return BagJob(tiling, tuple(identities), replaces_coords=True)
    lacking = []
    for feature_set, identity in identities.items():
        stored = tiles.features.get(feature_set.name)
        if stored is None:
            lacking.append(feature_set)
        elif (
            identity
            and stored.recipe
            and (conflict := difference(identity_of(stored.recipe), identity))
        ):
            survey.conflicts[f"features {feature_set.name} were made with {conflict}"].append(
                wsi.slide
            )
            lacking.append(feature_set)
        else:
            survey.settled.append(
                SlideOutcome.stored(wsi, tiling, feature_set, "reused", inventory)
            )
    return BagJob(tiling, tuple(lacking), reuses_coords=True)
