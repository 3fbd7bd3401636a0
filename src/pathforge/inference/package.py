"""A model package: a folder that can be moved and shared, and whose loading runs no code."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import ValidationError
from safetensors.numpy import load_file, save

from pathforge.inference.manifest import FORMAT_VERSION, Manifest
from pathforge.inference.reference import Reference
from pathforge.utils.digests import digest_of, file_digest
from pathforge.utils.errors import InputError, some_of
from pathforge.utils.files import (
    read_versioned,
    replacing,
    replacing_folder,
    write_bytes,
    write_text,
)
from pathforge.utils.locks import locked

MANIFEST_NAME, _REFERENCE_NAME = "manifest.json", "reference.safetensors"


@dataclass(frozen=True)
class ModelPackage:
    """A package whose files have been checked against its manifest."""

    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: str | Path) -> "ModelPackage":
        """Open a package by its folder or its manifest."""
        folder = Path(path).parent if Path(path).name == MANIFEST_NAME else Path(path)
        if not (folder / MANIFEST_NAME).is_file():
            raise InputError(
                f"{path} is not a model package. Give a checkpoint_path of benchmark_results.csv."
            )
        try:
            fields = read_versioned(folder / MANIFEST_NAME, FORMAT_VERSION, f"The model {path}")
            manifest = Manifest.model_validate(fields)
        except (ValueError, ValidationError, KeyError, TypeError) as error:
            raise InputError(f"The manifest of {path} is damaged: {error}") from error
        found = _checksums(folder)
        if changed := [
            name for name, digest in manifest.checksums.items() if found.get(name) != digest
        ]:
            raise InputError(
                f"The model {path} is damaged: {some_of(changed)} differ or are missing."
            )
        return cls(folder, manifest)

    @property
    def id(self) -> str:
        """A short name that follows the weights, wherever the folder is."""
        return digest_of(self.manifest.checksums)[:12]

    def member_folder(self, position: int) -> Path:
        """Return where one model of the ensemble is."""
        return self.folder / f"member{position}"

    def reference(self) -> Reference:
        """Return the description of the training cohort's features."""
        return Reference(**load_file(self.folder / _REFERENCE_NAME))


def write_package(
    folder: Path, manifest: Manifest, members: Sequence[Sequence[Path]], reference: Reference
) -> None:
    """Copy each member's files. An earlier package stays whole until the new one is."""
    with locked(folder.with_name(f".{folder.name}.lock")), replacing_folder(folder) as draft:
        for position, files in enumerate(members):
            for file in files:
                with replacing(draft / f"member{position}" / file.name) as copy:
                    shutil.copyfile(file, copy)
        write_bytes(draft / _REFERENCE_NAME, save(asdict(reference)))
        whole = manifest.model_copy(update={"checksums": _checksums(draft)})
        write_text(draft / MANIFEST_NAME, whole.model_dump_json(indent=2) + "\n")


def _checksums(folder: Path) -> dict[str, str]:
    paths = sorted([*folder.glob("member*/[!.]*"), *folder.glob(_REFERENCE_NAME)])
    return {path.relative_to(folder).as_posix(): file_digest(path) for path in paths}
