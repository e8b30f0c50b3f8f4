"""Reading the user's text files and writing results, with one wording for what can go wrong."""

import codecs
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mma_sim.errors import InputError

PathLike = str | os.PathLike[str]

MAX_TEXT_BYTES = 64 * 2**20


def read_text(path: PathLike, errors: str = "strict") -> str:
    """A file's text, with every line end as a newline. It is UTF-8, unless its byte-order mark says UTF-16."""
    try:
        with Path(path).open("rb") as file:
            is_utf16 = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            with io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8-sig", errors) as decoded:
                text = decoded.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8") from None
    if len(text) > MAX_TEXT_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_TEXT_BYTES // 2**20} MB for a text file")
    return text


def read_toml(path: PathLike) -> dict[str, Any]:
    import tomllib

    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    with _parsing(path, "TOML"):
        return tomllib.loads(text)


def read_json(path: PathLike) -> Any:
    import json

    text = read_text(path)
    with _parsing(path, "JSON"):
        return json.loads(text)


@contextmanager
def _parsing(path: PathLike, language: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"{path} is not valid {language}: {error}") from None
    except RecursionError:
        raise InputError(f"{path} nests its values too deeply") from None


def stored_model_path(name: str, folder: Path) -> Path:
    """The ONNX file that a stored file in `folder` names. Reading a stored file never runs code."""
    if ".py:" in name.lower():
        raise InputError(f"a file of settings or times runs no code; export {name} to ONNX")
    if "\0" in name:
        raise InputError(f"{name!r} is not a file's name")
    return folder / name


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse an output that is one of `inputs` or cannot be a file. Call it before slow work."""
    try:
        obstacle = _obstacle(Path(path), inputs)
    except OSError as error:
        obstacle = error.strerror
    if obstacle:
        raise InputError(f"cannot write {path}: {obstacle}")


def _obstacle(path: Path, inputs: Iterable[PathLike]) -> str | None:
    if not path.parent.is_dir():
        return f"the folder {path.parent} does not exist"
    if path.exists():
        if not path.is_file():
            return "it is not a regular file"
        if any(Path(source).exists() and path.samefile(source) for source in inputs):
            return "it is an input; choose another name"
        if not os.access(path, os.W_OK):
            return "it is read-only"
    return None if os.access(Path(os.path.realpath(path)).parent, os.W_OK) else "its folder is not writable"


@contextmanager
def atomic_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` only if the block finishes."""
    check_output(path, inputs)
    final = Path(os.path.realpath(path))
    scratch = final.with_name(f".{os.urandom(6).hex()}.partial{final.suffix}")
    try:
        yield scratch
        _flush(scratch)
        if final.exists():
            _check_same_kind(path, scratch)
            scratch.chmod(final.stat().st_mode)
        scratch.replace(final)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        if scratch.exists():
            scratch.unlink()


def _check_same_kind(path: PathLike, replacement: Path) -> None:
    """A slip in a name must not cost a checkpoint or a budget, so only a file of the same kind replaces one."""
    from mma_sim.file_kinds import stored_kind

    if (kind := stored_kind(Path(path))) and kind != stored_kind(replacement):
        raise InputError(f"cannot write {path}: it is {kind}, which would be lost; choose another name")


def write_text(path: PathLike, text: str, inputs: Iterable[PathLike] = ()) -> None:
    with atomic_output(path, inputs) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")  # a file's name may not be UTF-8


def check_output_folder(folder: Path) -> None:
    """Refuse a folder that cannot be made or written in. Call it before slow work."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            obstacle = "not a writable folder" if nearest.is_dir() else "not a folder"
            raise InputError(f"cannot write {folder}: {'it' if nearest == folder else nearest} is {obstacle}")
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from None


@contextmanager
def staged_folder(folder: Path, replacing: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a scratch folder, whose files appear in `folder` only if the block finishes: all of them or none.

    The files of `folder` that `replacing` names are removed in the same step.
    """
    from tempfile import TemporaryDirectory

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(".partial", ".", folder if folder.exists() else folder.parent) as scratch:
            staged = Path(scratch) / "new"
            staged.mkdir()
            try:
                yield staged
            except InputError as error:  # the user knows the folder by its own name
                raise InputError(str(error).replace(str(staged), str(folder))) from None
            for path in staged.iterdir():
                _flush(path)
            if folder.exists():
                moves = [(folder / name, Path(scratch) / name) for name in replacing if (folder / name).exists()]
                _move_all(moves + [(path, folder / path.name) for path in staged.iterdir()])
            else:
                staged.rename(folder)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror or error}") from None


def _move_all(moves: Iterable[tuple[Path, Path]]) -> None:
    """If this is interrupted, it moves them all back."""
    done = []
    try:
        for source, destination in moves:
            source.rename(destination)
            done.append((source, destination))
    except BaseException:
        for source, destination in reversed(done):
            destination.rename(source)
        raise


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())
