"""A model's files, on the Hugging Face hub or on disk."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
)

from pathforge.utils.errors import InputError

_WEIGHT_NAMES = "model.safetensors", "pytorch_model.bin"
_WEIGHT_SUFFIXES = ".safetensors", ".bin", ".pth", ".pt"


@dataclass(frozen=True)
class ModelFiles:
    """The repository ``hub_id``, unless ``local`` names a folder or a weights file."""

    hub_id: str
    local: Path | None = None
    gated: bool = False

    @property
    def location(self) -> str:
        """What transformers takes as a model's name."""
        if self.local is None:
            return self.hub_id
        return str(self.local if self.local.is_dir() else self.local.parent)

    def find(self, name: str) -> Path | None:
        """Return a file of the model, downloading it if need be, or None if it has none."""
        if self.local is not None:
            path = Path(self.location) / name
            return path if path.is_file() else None
        try:
            return Path(hf_hub_download(self.hub_id, name))
        except Exception as error:  # The client also lets those of its HTTP library through.
            if isinstance(error, EntryNotFoundError) and isinstance(error, HfHubHTTPError):
                return None
            raise unavailable(self.hub_id, error, gated=self.gated) from error

    def settings(self, name: str) -> dict[str, Any]:
        """Return one of the model's JSON files, or nothing if it is absent."""
        path = self.find(name)
        return dict(json.loads(path.read_bytes())) if path else {}

    def weights(self, name: str | None = None) -> Path:
        """Return the weights file."""
        if self.local is not None and self.local.is_file():
            return self.local
        for candidate in (name,) if name else _WEIGHT_NAMES:
            try:
                if path := self.find(candidate):
                    return path
            except InputError:  # Offline, a later candidate may be the one in the cache.
                if candidate in (name, _WEIGHT_NAMES[-1]):
                    raise
        files = self.local.iterdir() if self.local else ()
        others = [file for file in files if file.suffix in _WEIGHT_SUFFIXES]
        if len(others) != 1:
            raise InputError(
                f"{self.location} holds {len(others)} weights files; model_path should name one."
            )
        return others[0]


def unavailable(hub_id: str, error: Exception, *, gated: bool = False) -> InputError:
    """Explain a failed download."""
    if gated or isinstance(error, GatedRepoError):
        remedy = (
            f"It is gated: ask for access at https://huggingface.co/{hub_id}, "
            "then run `hf auth login` or set HF_TOKEN."
        )
    else:
        remedy = "Check its name, the network and the space in HF_HOME."
    return InputError(
        f"Cannot download {hub_id} ({type(error).__name__}). {remedy} "
        "Without a network, give a downloaded copy as model_path."
    )
