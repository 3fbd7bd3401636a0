"""Serve the viewer of a project, a prediction folder or a search index."""

import logging
import secrets
from collections.abc import Iterable
from functools import cache
from operator import attrgetter
from pathlib import Path
from threading import Thread
from typing import Any, cast

from waitress.server import create_server

from pathforge.core.datasets.bags import Bag
from pathforge.core.io.h5 import (
    Heatmap,
    open_artifact,
    read_coords,
    read_heatmaps,
    read_inventory,
)
from pathforge.core.io.h5.mapping import MappedFeatures
from pathforge.inference.package import ModelPackage
from pathforge.inference.predictor import Predictor
from pathforge.policy.heatmaps import as_heatmaps
from pathforge.policy.retrieval.indexing import DEFAULT_FOLDER
from pathforge.policy.retrieval.neighbours import Neighbours
from pathforge.reports.viewer.app import SimilarSource, create_app
from pathforge.reports.viewer.index import INDEX_NAME, IndexedSlide, ViewerIndex, read_index
from pathforge.slide_retrieval.index import SlideIndex, is_index
from pathforge.utils.errors import InputError
from pathforge.utils.registries import populate_dynamic_registries

_LOOPBACK = "127.0.0.1"


class Viewer:
    """Listens on this machine alone. Others may be logged in to it, so ``url`` holds a token.

    Similar slides come from ``search_index``, or else from one that the folder is or holds, or
    else from a retrieval benchmark's best run.
    """

    def __init__(
        self,
        folder: str | Path,
        port: int = 0,
        plugins: Iterable[str] = (),
        search_index: str | Path | None = None,
    ) -> None:
        populate_dynamic_registries(plugins)
        self._folder = Path(folder)
        own = next(filter(is_index, (self._folder, self._folder / DEFAULT_FOLDER)), None)
        is_bare = own and not (self._folder / INDEX_NAME).exists()
        self._index = ViewerIndex(slides=[]) if is_bare else read_index(self._folder)
        similar_to: SimilarSource = attrgetter("similar")
        if searched := search_index or own:
            similar_to = Neighbours(SlideIndex.open(searched), self._index)
        self._predictor = cache(self._load_predictor)
        token = secrets.token_urlsafe(24)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A burst of tiles is normal.
        try:
            app = create_app(self._index, self._heatmaps_of, similar_to, token)
            self._server = cast(Any, create_server(app, host=_LOOPBACK, port=port))
        except OSError as error:
            raise InputError(f"Cannot listen on port {port}: {error.strerror}.") from error
        self.port = int(self._server.effective_port)
        self.url = f"http://{_LOOPBACK}:{self.port}/{token}/"

    def serve(self) -> None:
        """Answer requests until interrupted."""
        self._server.run()

    def start(self) -> str:
        """Answer requests in the background for as long as Python runs, and return the address."""
        Thread(target=self.serve, name="pathforge-viewer", daemon=True).start()
        return self.url

    def _load_predictor(self) -> Predictor:
        return Predictor(ModelPackage.open(self._folder / str(self._index.model)))

    def _heatmaps_of(self, slide: IndexedSlide) -> dict[str, Heatmap]:
        tiling_id = self._index.tiling_id
        with open_artifact(slide.artifact) as handle:
            if self._index.model is None:
                return read_heatmaps(handle, tiling_id, self._index.stored_model)
            coords = read_coords(handle, tiling_id)
        # The benchmark has already accepted these features, whatever their origin.
        name = self._predictor().compatible_features(
            read_inventory(slide.artifact), trust_imported=True
        )
        bag = Bag([MappedFeatures.locate(slide.artifact, tiling_id, name)])
        return (
            as_heatmaps(self._predictor().explain(bag), coords, slice(None))
            if bag.tiles == len(coords)
            else {}
        )
