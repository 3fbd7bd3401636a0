"""Loading weights without running code or skipping a layer."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from pathforge.core.io.tensors import load_tensors
from pathforge.utils.errors import InputError, some_of

_HEADS = "head", "head_dist", "fc", "classifier", "mask_token"


def load_weights(module: nn.Module, path: Path) -> None:
    """Fill every tensor of ``module``. Only a classifier may be left over."""
    state: Any
    try:
        state = load_file(path) if path.suffix == ".safetensors" else load_tensors(path)
        state = state.get("state_dict", state)
        state = {key.removeprefix("module."): tensor for key, tensor in state.items()}
        outcome = module.load_state_dict(state, strict=False)
    except (SafetensorError, RuntimeError, EOFError, AttributeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{path} does not hold this model's weights: {cause}") from error
    unused = [key for key in outcome.unexpected_keys if key.split(".")[0] not in _HEADS]
    ensure_complete(str(path), outcome.missing_keys, unused)


def ensure_complete(source: str, missing: Collection[str], unused: Collection[str] = ()) -> None:
    """Refuse weights that would leave a layer random, or that have layers which are not built."""
    for kind, keys in (("lacks", missing), ("has no place for its", unused)):
        if keys:
            raise InputError(
                f"{source} does not match the model: it {kind} {some_of(sorted(keys), 3)}."
            )
