"""Cut square windows from a level, decoding each block once in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from io import BytesIO
from itertools import chain, product
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from pathforge.core.io.slides.base import WHITE, Pixels, Slide, UnreadableBlockError
from pathforge.planner import PyramidLevel
from pathforge.utils.errors import SlideError
from pathforge.utils.machine import usable_cores

S = TypeVar("S")
T = TypeVar("T")
Block = tuple[int, int]

# A decoder holds compressed bytes and an RGBA copy or two beside its result.
_SCRATCH_BLOCKS = 3


class WindowReader:
    """Serves a known sequence of windows. Area beyond the slide reads as white.

    Args:
        corners: The (N, 2) top-left x and y of every window, in the level's own pixels.
        capacity_bytes: The most that decoded blocks may occupy, at least one window's worth.
        to_srgb: Whether to apply the slide's ICC profile, if it has one.
        damage_rgb: A colour for unreadable blocks. Without it their windows are None.
        threads: How many the pool has, if not one for each core.
    """

    def __init__(
        self,
        slide: Slide,
        level: PyramidLevel,
        side_px: int,
        corners: NDArray[np.int64],
        pool: Executor,
        capacity_bytes: int,
        *,
        to_srgb: bool = False,
        damage_rgb: tuple[int, int, int] | None = None,
        threads: int | None = None,
    ) -> None:
        self._slide, self._level, self._side_px, self._pool = slide, level, side_px, pool
        self._corners, self._damage_rgb = corners, damage_rgb
        self._shares = 4 * (threads or usable_cores())
        self._height, self._width = slide.block_shape(level.index)
        self._capacity = capacity_bytes // (self._height * self._width * 3)
        self._transform = _srgb_transform(slide.icc_profile) if to_srgb else None
        self._blocks: dict[Block, Pixels | None] = {}
        self.unreadable_blocks = 0

        block, size = np.array([self._width, self._height]), np.array([level.width, level.height])
        first = corners.clip(0) // block
        past = -(-np.minimum(corners + side_px, size) // block)
        self._spans = np.hstack([first, past]) * (corners < size).all(1, keepdims=True)
        self._last_use = np.zeros(-(-size // block)[::-1], np.int32)
        for window, (left, top, right, bottom) in enumerate(self._spans):
            self._last_use[top:bottom, left:right] = window

    @staticmethod
    def least_bytes(
        slide: Slide, level: PyramidLevel, side_px: int, workers: int
    ) -> tuple[int, int]:
        """Return the capacity that one window needs, and what decoding threads hold besides."""
        height, width = slide.block_shape(level.index)
        blocks = 1
        for block_px, level_px in ((height, level.height), (width, level.width)):
            blocks *= min(-(-(side_px - 1) // block_px) + 1, -(-level_px // block_px))
        in_level = -(-level.height // height) * -(-level.width // width)
        block_bytes = height * width * 3
        return blocks * block_bytes, min(workers, in_level) * _SCRATCH_BLOCKS * block_bytes

    def read(self, windows: range, finish: Callable[[Pixels], T]) -> list[T | None]:
        """Cut the next windows and pass each through ``finish``, all on the pool's threads."""

        def cut(window: int) -> T | None:
            pixels = self._assemble(window)
            return None if pixels is None else finish(pixels)

        results: list[T | None] = []
        for run, needed in self._runs(windows):
            missing = sorted(needed - self._blocks.keys())
            if (excess := len(self._blocks) + len(missing) - self._capacity) > 0:
                spare = sorted(self._blocks.keys() - needed, key=self._last_use.__getitem__)
                self._evict(spare[-excess:])
            self._blocks.update(zip(missing, self._map(self._decode, missing), strict=True))
            self.unreadable_blocks += sum(self._blocks[block] is None for block in missing)
            results.extend(self._map(cut, run))
            self._evict([block for block in needed if self._last_use[block] <= run[-1]])
        return results

    def _map(self, function: Callable[[S], T], items: list[S]) -> list[T]:
        """Hand each thread a few shares, since a hand-over costs a tenth of a block."""
        size = len(items) // self._shares or 1
        shares = (items[start : start + size] for start in range(0, len(items), size))
        return list(chain(*self._pool.map(lambda share: list(map(function, share)), shares)))

    def _runs(self, windows: range) -> Iterator[tuple[list[int], set[Block]]]:
        """Split windows into runs whose blocks fit in memory together."""
        run: list[int] = []
        needed: set[Block] = set()
        for window in windows:
            blocks = set(self._blocks_under(window))
            if run and len(needed) + len(blocks - needed) > self._capacity:
                yield run, needed
                run, needed = [], set()
            run.append(window)
            needed |= blocks
        if run:
            yield run, needed

    def _blocks_under(self, window: int) -> Iterator[Block]:
        left, top, right, bottom = self._spans[window].tolist()
        return product(range(top, bottom), range(left, right))

    def _evict(self, blocks: Sequence[Block]) -> None:
        for block in blocks:
            del self._blocks[block]

    def _decode(self, block: Block) -> Pixels | None:
        height = min(self._height, self._level.height - block[0] * self._height)
        width = min(self._width, self._level.width - block[1] * self._width)
        try:
            pixels = self._slide.read_block(self._level.index, *block)[:height, :width]
        except UnreadableBlockError:
            return None
        if pixels.shape != (height, width, 3):
            return None
        if self._transform is None:
            return pixels
        return np.asarray(self._transform.apply(Image.fromarray(pixels)))

    def _assemble(self, window: int) -> Pixels | None:
        x, y = self._corners[window].tolist()
        side = self._side_px
        pixels = np.empty((side, side, 3), np.uint8)
        if min(x, y) < 0 or x + side > self._level.width or y + side > self._level.height:
            pixels.fill(WHITE)
        for row, column in self._blocks_under(window):
            top, left = row * self._height, column * self._width
            y0, y1 = max(y, top), min(y + side, top + self._height, self._level.height)
            x0, x1 = max(x, left), min(x + side, left + self._width, self._level.width)
            target = pixels[y0 - y : y1 - y, x0 - x : x1 - x]
            if (block := self._blocks[row, column]) is not None:
                target[:] = block[y0 - top : y1 - top, x0 - left : x1 - left]
            elif self._damage_rgb is not None:
                target[:] = self._damage_rgb
            else:
                return None
        return pixels


def _srgb_transform(profile: bytes | None) -> ImageCms.ImageCmsTransform | None:
    if not profile:
        return None
    try:
        source = ImageCms.ImageCmsProfile(BytesIO(profile))
        intent = ImageCms.Intent(ImageCms.getDefaultIntent(source))
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), "RGB", "RGB", intent)
    except (OSError, ImageCms.PyCMSError) as error:
        raise SlideError(f"The slide's ICC profile cannot be applied: {error}.") from error
