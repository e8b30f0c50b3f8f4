"""Writing the folder: all of its files or none, and never over one that the user made or changed."""

import json
import os
from collections.abc import Collection, Mapping
from hashlib import file_digest, sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mma_sim.errors import InputError
from mma_sim.files import check_output, read_text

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
_FORMAT = "mmasim deploy"
_FORMAT_VERSION = 1
_CHANGED = "has been changed since mmasim deploy wrote it"
_NOT_OURS = "exists, and mmasim deploy did not write it"


def json_bytes(document: Mapping[str, Any]) -> bytes:
    return (json.dumps(document, indent=2) + "\n").encode()


def check_folder(folder: Path, inputs: Collection[Path]) -> None:
    """Refuse a folder in which anything but an earlier run's own, unchanged files would be replaced."""
    try:
        if not os.path.lexists(folder):
            parent = next(parent for parent in folder.absolute().parents if os.path.lexists(parent))
            if not parent.is_dir() or not os.access(parent, os.W_OK):
                raise InputError(f"cannot write {folder}: {parent} is not a writable folder")
            return
        if not folder.is_dir():
            raise InputError(f"cannot write {folder}: it is not a folder")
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
    marks = {"format": _FORMAT, "format_version": _FORMAT_VERSION}
    contents = {**files, SETTINGS: json_bytes({**marks, **settings, "sha256": hashes})}
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(".partial", ".", folder if folder.exists() else folder.parent) as scratch:
            staged = Path(scratch) / "new"
            staged.mkdir()
            for name, content in contents.items():
                with (staged / name).open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
            if folder.exists():
                _swap_files(folder, staged, Path(scratch))
            else:
                staged.rename(folder)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror or error}") from None
    is_the_same = all(earlier.get(name) == hashes.get(name) for name in _COMPILED_FROM)
    return [] if is_the_same else [name for name in _SCRIPTS_RESULTS if (folder / name).exists()]


def _swap_files(folder: Path, staged: Path, discarded: Path) -> None:
    """Move an earlier run's files out and the new ones in. If that is interrupted, move them all back."""
    moves = [(folder / name, discarded / name) for name in (*_OWN_FILES, SETTINGS) if (folder / name).exists()]
    moves += [(path, folder / path.name) for path in staged.iterdir()]
    done = []
    try:
        for source, destination in moves:
            source.rename(destination)
            done.append((source, destination))
    except BaseException:
        for source, destination in reversed(done):
            destination.rename(source)
        raise


def _recorded_hashes(folder: Path) -> dict[str, Any]:
    path = folder / SETTINGS
    if not os.path.lexists(path):
        return {}
    try:
        settings = json.loads(read_text(path))
        if settings["format"] == _FORMAT:
            return dict(settings["sha256"])
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise _in_the_way(path, _NOT_OURS)


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _in_the_way(path: Path, reason: str) -> InputError:
    return InputError(f"{path} {reason}; move or delete it, or choose another folder")
