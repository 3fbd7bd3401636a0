"""From a window of the slide to each encoder's input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pathforge.config import ColorNorm
from pathforge.core.encoder_base import EncoderBase
from pathforge.core.io.slides import Pixels
from pathforge.core.slide_processing.resampling import tile_of
from pathforge.core.slide_processing.stains import normalise_stain
from pathforge.utils.registries.encoder_cards import Interpolation


@dataclass(frozen=True)
class View:
    """One way to prepare a tile. Encoders that agree on it share the work."""

    resize_px: int
    input_px: int
    color_norm: ColorNorm | None = None
    interpolation: Interpolation = "bicubic"
    resize: Callable[[Pixels, int, Interpolation], Pixels] = EncoderBase.resize

    @classmethod
    def of(cls, encoder: EncoderBase, color_norm: ColorNorm | None) -> "View":
        """Return the view that an encoder needs."""
        steps = encoder.recipe.preprocessing
        sides_px = steps.resize_px or steps.input_px, steps.input_px
        return cls(*sides_px, color_norm, steps.interpolation, encoder.resize)


# What most encoders take; it stands in for one that is not loaded.
USUAL_VIEW = View(224, 224)


def prepare_views(window: Pixels, tile_px: int, views: Sequence[View]) -> list[Pixels]:
    """Return each view of one window."""
    tile = tile_of(window, tile_px)
    tiles = {
        method: normalise_stain(tile, method) if method else tile
        for method in {view.color_norm for view in views}
    }
    inputs = []
    for view in views:
        resized = view.resize(tiles[view.color_norm], view.resize_px, view.interpolation)
        margin = round((view.resize_px - view.input_px) / 2)
        inputs.append(resized[margin : margin + view.input_px, margin : margin + view.input_px])
    return inputs
