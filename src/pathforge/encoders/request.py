"""A request for a pretrained model, and the library that can meet it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pathforge.utils.cache import content_digest
from pathforge.utils.digests import digest_of
from pathforge.utils.errors import InputError
from pathforge.utils.optional import require
from pathforge.utils.registries.encoder_cards import EncoderCard, Pooling, card_for

if TYPE_CHECKING:
    from pathforge.encoders.backbone import Backbone

# Raise this when the same request would give other features.
_RECIPE_VERSION = 1


@dataclass(frozen=True)
class ModelRequest:
    """A catalogue name, a timm name or a hub id, with the options of its configuration entry."""

    model: str
    model_path: str | None = None
    pooling: Pooling | None = None
    trust_remote_code: bool = False

    @property
    def card(self) -> EncoderCard | None:
        """The catalogue's entry, if there is one."""
        return card_for(self.model)

    def digest(self) -> str:
        """Identify the request without loading anything. Local files count by their content."""
        local = None
        if path := self._local():
            files = (
                path.glob("[!.]*") if path.is_dir() else [path, *path.parent.glob("*config.json")]
            )
            local = content_digest([file for file in files if file.is_file()])
        card = self.card
        recipe = card and [asdict(card) | {"licence": None, "gated": None}, card.mean_and_std]
        return digest_of([_RECIPE_VERSION, self.model, local, self.pooling, recipe])

    def check(self) -> None:
        """Raise whatever can be known to be wrong without a download."""
        card, local = self.card, self._local()
        if card and card.library == "transformers":
            require("transformers", f"The encoder {self.model!r}")
        if card and card.remote_code:
            self._ensure_trusted()
        if not card and not local and "/" not in self.model:
            from pathforge.encoders import timm_models

            timm_models.check_name(self.model)

    def load(self) -> "Backbone":
        """Build the network and load its weights."""
        from pathforge.encoders import timm_models
        from pathforge.encoders.files import ModelFiles

        self.check()
        card, local = self.card, self._local()
        hub_id = card.hub_id if card else self.model.removeprefix("hf-hub:").removeprefix("hf_hub:")
        files = ModelFiles(hub_id, local, gated=bool(card and card.gated))
        if card and card.library == "timm":
            return timm_models.from_card(card, files, self.pooling)
        # A lone weights file's neighbours may be another model's.
        has_config = local.is_dir() or bool(card) if local else "/" in hub_id
        config = files.settings("config.json") if has_config else {}
        if "architecture" in config:
            return timm_models.from_config(config, files, self.pooling)
        if "model_type" in config:
            require("transformers", f"The encoder {self.model!r}")
            if "AutoModel" in config.get("auto_map", {}):
                self._ensure_trusted()
            from pathforge.encoders.transformers_models import from_files

            return from_files(files, card, self.pooling, trust_remote_code=self.trust_remote_code)
        if card or "/" in hub_id:
            raise InputError(f"{files.location} has no config.json of timm or transformers.")
        return timm_models.from_name(self.model, files, self.pooling)

    def _local(self) -> Path | None:
        if self.model_path and not Path(self.model_path).exists():
            raise InputError(f"The model_path of {self.model}, {self.model_path}, does not exist.")
        return Path(self.model_path) if self.model_path else None

    def _ensure_trusted(self) -> None:
        if not self.trust_remote_code:
            raise InputError(
                f"{self.model} runs Python code from its repository. If you trust it, write the "
                f"entry as {{{self.model}: {{trust_remote_code: true}}}}."
            )
