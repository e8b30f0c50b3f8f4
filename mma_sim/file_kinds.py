"""Tells the files that cost work to make, such as checkpoints and budgets, from each other by what they hold."""

import codecs
import re
from pathlib import Path

_HEAD_BYTES = 2**18
_BINARY_KINDS = {
    "a checkpoint": rb"PK\x03\x04|\x80\x02\x8a\x0a",  # PyTorch's zip archive, or its older pickle
    "a file of weights": rb".{4}\0{4}\{\"",  # safetensors
    "a study": rb"SQLite format 3\0",
    "an ONNX model": rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]",  # the IR version, then another field
}
_TOML_KEY = r"(?![<{{])(?:.*\n)?[ \t]*(?:{})[ \t]*="
# The first that matches counts.
_TEXT_KINDS = {
    "a study": r'\{"op_code"',
    "a plan": r'\{(?=.*"format_version"\s*:).*"(steps|module_record)"\s*:|\[\s*\{\s*"(change|modules)"\s*:',
    "a file of settings": r'\{.*"format_version"\s*:',
    "a run's history": r"epoch,loss,",
    "Python code": r"(?!<)(?:.*\n)?(?:import|from) [\w.]+(?: import | as |\r?\n)",
    "a target file": _TOML_KEY.format("base"),
    "a recipe": _TOML_KEY.format("optimizer|learning.rate"),
    "a budget or another TOML file": r"(?:(?:#[^\n]*|\[[\w.\[\] -]+\][^\n]*)\s+)*+[\w -]+=",
}


def stored_kind(path: Path) -> str | None:
    """What the file is, in words. None for a result that is only looked at, such as a plot, a page or a table."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    for kind, pattern in _BINARY_KINDS.items():
        if re.match(pattern, head, re.DOTALL):
            return kind
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = codecs.getincrementaldecoder("utf-16" if is_utf16 else "utf-8-sig")().decode(head).lstrip()
    except UnicodeDecodeError:
        return None
    flags = re.DOTALL | re.IGNORECASE
    return next((kind for kind, pattern in _TEXT_KINDS.items() if re.match(pattern, text, flags)), None)
