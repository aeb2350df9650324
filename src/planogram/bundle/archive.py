"""A bundle on disk: a folder of files, and a manifest that lists each with its checksum."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import xxhash

from planogram.arrays import Array
from planogram.errors import InputError
from planogram.features.columns import Columns
from planogram.files import replacing
from planogram.logs.options import ReadOptions

FORMAT_VERSION = 1
MANIFEST = "manifest.json"


class Manifest(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    task: Literal["rerank", "layout"]
    method: str
    settings: dict[str, Any]
    seed: int
    reward: dict[str, float]
    options: ReadOptions  # how the training log was read
    columns: Columns
    details: dict[str, Any]  # the task's own; its model class gives them a type
    checksums: dict[str, str] = {}


class _Versioned(msgspec.Struct):
    format_version: int


def is_bundle(path: str | Path) -> bool:
    return Path(path, MANIFEST).is_file()


def check_target(path: str | Path) -> None:
    """Refuse to save where that would delete anything but an earlier model."""
    path = Path(path)
    if path.is_file():
        raise InputError(f"Cannot save the model as {path}: a file has that name. Choose another.")
    present = {entry.name for entry in path.iterdir()} if path.is_dir() else set()
    try:
        ours = {MANIFEST, *_read_manifest(path).checksums}
    except InputError:
        ours = set()
    if foreign := sorted(present - ours):
        raise InputError(
            f"Cannot save the model as {path}: that folder holds {foreign[0]}, which is not part "
            "of a readable model and would be lost. Move it, or choose another folder."
        )


def write_bundle(path: str | Path, manifest: Manifest, files: Mapping[str, bytes]) -> None:
    check_target(path)
    checksums = {name: xxhash.xxh3_64_hexdigest(content) for name, content in files.items()}
    listing = msgspec.json.encode(msgspec.structs.replace(manifest, checksums=checksums))
    with replacing(path) as draft:
        draft.mkdir()
        for name, content in {**files, MANIFEST: msgspec.json.format(listing)}.items():
            (draft / name).write_bytes(content)


def read_bundle(path: str | Path) -> tuple[Manifest, dict[str, bytes]]:
    path = Path(path)
    manifest = _read_manifest(path)
    files = {}
    for name, checksum in manifest.checksums.items():
        if Path(name).name != name or not (path / name).is_file():
            raise damaged(path, f"{name} is missing")
        files[name] = (path / name).read_bytes()
        if xxhash.xxh3_64_hexdigest(files[name]) != checksum:
            raise damaged(path, f"{name} has changed since it was saved")
    return manifest, files


def damaged(path: str | Path, cause: str) -> InputError:
    return InputError(f"The model in {path} is damaged: {cause}. Restore it or train it again.")


def pack_array(array: Array) -> bytes:
    """An array as the bytes of a .npy file."""
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def unpack_array(content: bytes) -> Array:
    array: Array = np.load(io.BytesIO(content), allow_pickle=False)
    return array


def _read_manifest(path: Path) -> Manifest:
    if not is_bundle(path):
        raise InputError(
            f"{path} is not a model: it has no {MANIFEST}. Give a folder that `train` wrote."
        )
    content = (path / MANIFEST).read_bytes()
    try:
        version = msgspec.json.decode(content, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise InputError(
                f"The model in {path} has format version {version}, and this planogram reads up "
                f"to {FORMAT_VERSION}. Upgrade planogram."
            )
        return msgspec.json.decode(content, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise damaged(path, f"{MANIFEST} cannot be read ({error})") from error
