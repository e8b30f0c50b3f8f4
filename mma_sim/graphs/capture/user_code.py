"""Runs the user's `file.py:function`, and words what goes wrong in their code."""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any

import torch
from torch import nn

from mma_sim.errors import InputError, unknown_name
from mma_sim.files import read_text
from mma_sim.graphs.capture.threads import running_user_code

_LIBRARY_FOLDERS = (Path(torch.__file__).parent, Path(__file__).parents[2])
_WORDS = {"true": True, "false": False, "none": None}


@running_user_code()
def module_from_function(path: Path, function_name: str, options: Mapping[str, object]) -> nn.Module:
    """What `function_name` in the file returns when called with `options`."""
    source = read_text(path)
    with _running(path) as namespace:
        exec(compile(source, path, "exec", dont_inherit=True), vars(namespace))
        function = getattr(namespace, function_name, None)
        if not callable(function):
            functions = [key for key, value in vars(namespace).items() if callable(value) and key[0] != "_"]
            raise InputError(f"{path}: {unknown_name('function', function_name, functions)}")
        module = (
            function if isinstance(function, nn.Module) and not options else function(**_keywords(function, options))
        )
    if not isinstance(module, nn.Module):
        raise InputError(f"{path}:{function_name} must return a torch.nn.Module, not {type(module).__name__}")
    return module


def describe_error(error: BaseException) -> str:
    """An exception on one line, with the place in the user's code."""
    text = error.msg if isinstance(error, SyntaxError) else str(error).strip().partition("\n")[0].rstrip(".")
    return type(error).__name__ + (f": {text}" if text else "") + source_line(error)


def source_line(error: BaseException) -> str:
    """` (net.py, line 12)`: the innermost line outside torch and this package, if there is one."""
    callers = takewhile(lambda frame: frame.name != "__torch_dispatch__", extract_tb(error.__traceback__))
    places = [(frame.filename, frame.lineno) for frame in callers]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    for file, line in reversed(places):
        if not file.startswith("<frozen") and not any(map(Path(file).is_relative_to, _LIBRARY_FOLDERS)):
            return f" ({file}, line {line})"
    return ""


@contextmanager
def _running(path: Path) -> Iterator[ModuleType]:
    """A module for the file to run in, as a script would but not as `__main__`: it can import its siblings."""
    folder = path.resolve().parent
    namespace = ModuleType(f"_mmasim_user_{path.stem}")
    namespace.__file__ = str(path)
    loaded, arguments = set(sys.modules), sys.argv
    sys.modules[namespace.__name__] = namespace
    sys.path.insert(0, str(folder))
    sys.argv = [str(path)]  # a script that parses its arguments must not see ours
    try:
        yield namespace
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} raised {describe_error(error)}") from error
    finally:
        sys.argv = arguments
        sys.path.remove(str(folder))
        # The next file may have siblings of the same names, and these may be edited.
        for name in set(sys.modules) - loaded:
            file = vars(sys.modules[name]).get("__file__") if isinstance(sys.modules[name], ModuleType) else None
            top = folder / name.partition(".")[0]
            if file and (Path(file).is_relative_to(top) or Path(file) == top.with_suffix(".py")):
                del sys.modules[name]


def _keywords(function: Callable[..., Any], options: Mapping[str, object]) -> dict[str, object]:
    parameters = inspect.signature(function).parameters
    named = {key: each for key, each in parameters.items() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    keywords = {}
    for written, value in options.items():
        key = written.replace("-", "_")
        if key not in named and not takes_any:
            raise unknown_name("option", written, named)
        wants_text = key in named and (isinstance(named[key].default, str) or named[key].annotation in (str, "str"))
        keywords[key] = literal(value) if isinstance(value, str) and not wants_text else value
    if missing := [key for key, each in named.items() if each.default is each.empty and key not in keywords]:
        raise InputError(f"the function needs a value for '{missing[0]}'; give it with --set {missing[0]}=VALUE")
    return keywords


def literal(text: str) -> object:
    """`64`, `0.5`, `true` or `3,8` as the Python value; other text as it is."""
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
