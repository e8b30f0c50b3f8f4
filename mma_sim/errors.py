"""The one error that bad input raises, and helpers that word it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

_EXTRA_MODULES = {
    "torch": ("torch", "onnxscript"),
    "train": ("torch", "torchvision", "torchmetrics", "accelerate", "optuna"),
}
_LONGEST_FULL_LIST = 40
_FLAGS = {"options": "--classes, --head, --set", "function": "--model", "arm_times_us": "--arm-time-us"}


class InputError(ValueError):
    """Something the user gave cannot be used. The command line prints the message and exits with status 2."""


@contextmanager
def located(where: str) -> Iterator[None]:
    """Put `where`, such as a file and line, before the message of any InputError in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def unknown_name(what: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a name that is not in `known`, which suggests the nearest one or lists a few."""
    from difflib import get_close_matches

    by_lower_case = {choice.lower(): choice for choice in known if choice}  # a module itself has the empty path
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return InputError(f"unknown {what} '{name}'; did you mean '{by_lower_case[nearest[0]]}'?")
    choices = list(by_lower_case.values())
    listed = ", ".join(choices if len(choices) <= _LONGEST_FULL_LIST else [*choices[:12], "..."])
    return InputError(f"unknown {what} '{name}'; " + (f"choose from {listed}" if choices else "there are none"))


def option_name(setting: str) -> str:
    """The command line's name for a field of ModelOptions or of Deployment."""
    return _FLAGS.get(setting, f"--{setting.replace('_', '-')}")


def refuse_settings(given: Iterable[str], reason: str) -> None:
    """Refuse the settings in `given`, if there are any. They are fields of ModelOptions or of Deployment."""
    if names := list(given):
        flags = " and ".join(map(option_name, names))
        raise InputError(f"{reason}; leave out {flags} ({', '.join(f'{name}=' for name in names)} in Python)")


def has_extra(extra: str) -> bool:
    return all(find_spec(module) for module in _EXTRA_MODULES[extra])


def require_extra(extra: str, purpose: str) -> None:
    """Refuse `purpose` unless the optional dependencies of `extra` are installed."""
    if not has_extra(extra):
        raise InputError(f"{purpose} needs the [{extra}] extra: in the mmasim checkout, run pip install '.[{extra}]'")
