"""Lets threads take turns with PyTorch modules.

Building, capturing and exporting a module change what the whole process shares: the module's own tensors, the random
generators, `sys.path`, `sys.stdout` and torch's settings. Each puts it back, which works only if no two overlap.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import wraps
from typing import Any, ParamSpec, TypeVar

_TURN = threading.RLock()

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@contextmanager
def running_user_code() -> Iterator[None]:
    """Wait for this thread's turn. What it prints meanwhile goes to standard error, and so stays out of a result."""
    with _TURN, redirect_stdout(_StdoutByThread()):
        yield


def in_turn(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For a function that reads or copies a module, which another thread's capture may have changed for the moment."""

    @wraps(function)
    def waiting(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        with _TURN:
            return function(*arguments, **keywords)

    return waiting


class _StdoutByThread:
    """Standard error for the thread that made it, and standard output for every other."""

    def __init__(self) -> None:
        self._thread, self._stdout, self._stderr = threading.get_ident(), sys.stdout, sys.stderr

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stderr if threading.get_ident() == self._thread else self._stdout, name)
