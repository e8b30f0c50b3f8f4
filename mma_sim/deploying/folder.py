"""Writing the folder: all of its files or none, and never over one that the user made or changed."""

import json
import os
from collections.abc import Collection, Mapping
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from mma_sim import stored
from mma_sim.errors import InputError
from mma_sim.files import check_output, check_output_folder, read_json, staged_folder

MODEL = "model.onnx"
OPTIONS = "options.json"
META_ARCHITECTURE = "model.prototxt"
COMPILE_SCRIPT = "compile_model.py"
TIMING_SCRIPT = "time_model.py"
SETTINGS = "settings.json"  # what the scripts read, with the hash of each other file
ARTIFACTS = "artifacts"

_OWN_FILES = (MODEL, OPTIONS, META_ARCHITECTURE, COMPILE_SCRIPT, TIMING_SCRIPT)
_COMPILED_FROM = (MODEL, OPTIONS, META_ARCHITECTURE)
_SCRIPTS_RESULTS = (ARTIFACTS, "times.csv", "board.log")
# The other keys of the settings are for the scripts beside them, which the same release wrote.
_FORMAT = stored.FileFormat(stored.StoredTable({"sha256": stored.table}, required=["sha256"]), mark="mmasim deploy")
_CHANGED = "has been changed since mmasim deploy wrote it"
_NOT_OURS = "exists, and mmasim deploy did not write it"


def json_bytes(document: Mapping[str, Any]) -> bytes:
    return (json.dumps(document, indent=2) + "\n").encode()


def check_folder(folder: Path, inputs: Collection[Path]) -> None:
    """Refuse a folder in which anything but an earlier run's own, unchanged files would be replaced."""
    check_output_folder(folder)
    if not folder.exists():
        return
    try:
        for name in (*_OWN_FILES, SETTINGS):
            check_output(folder / name, inputs)
        hashes = _recorded_hashes(folder)
        for name in _OWN_FILES:
            if os.path.lexists(folder / name) and _file_hash(folder / name) != hashes.get(name):
                raise _in_the_way(folder / name, _CHANGED if name in hashes else _NOT_OURS)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from None


def write_folder(
    folder: Path, files: Mapping[str, bytes], settings: Mapping[str, Any], inputs: Collection[Path]
) -> list[str]:
    """Write `files` and the settings. Returns the scripts' results in the folder that no longer go with the model."""
    check_folder(folder, inputs)
    hashes = {name: sha256(content).hexdigest() for name, content in files.items()}
    earlier = _recorded_hashes(folder)
    contents = {**files, SETTINGS: json_bytes({**_FORMAT.header, **settings, "sha256": hashes})}
    with staged_folder(folder, replacing=(*_OWN_FILES, SETTINGS)) as staged:
        for name, content in contents.items():
            (staged / name).write_bytes(content)
    is_the_same = all(earlier.get(name) == hashes.get(name) for name in _COMPILED_FROM)
    return [] if is_the_same else [name for name in _SCRIPTS_RESULTS if (folder / name).exists()]


def _recorded_hashes(folder: Path) -> dict[str, Any]:
    path = folder / SETTINGS
    if not os.path.lexists(path):
        return {}
    try:
        settings = read_json(path)
    except InputError:
        settings = None
    if not _FORMAT.recognises(settings):
        raise _in_the_way(path, _NOT_OURS)
    own = {key: value for key, value in settings.items() if key in ("format_version", "sha256")}
    return _FORMAT.read(own, str(path))["sha256"]


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _in_the_way(path: Path, reason: str) -> InputError:
    return InputError(f"{path} {reason}; move or delete it, or choose another folder")
