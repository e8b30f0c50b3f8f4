"""timm's models, as `timm:NAME`."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from mma_sim.errors import InputError, unknown_name
from mma_sim.parsing import Size

if TYPE_CHECKING:
    from torch import nn


def timm_name(model: object) -> str | None:
    """The NAME of `timm:NAME`. Only bare text can be one: a path is always a file."""
    match = re.fullmatch(r"timm:(.*)", model, re.IGNORECASE | re.DOTALL) if isinstance(model, str) else None
    return match[1] if match else None


def is_timm_pattern(model: str) -> bool:
    return any(wildcard in (timm_name(model) or "") for wildcard in "*?[")


def timm_matches(model: str) -> list[str]:
    """`timm:NAME` for each NAME that matches the shell's kind of pattern. With a dot, those are pretrained weights."""
    pattern = (timm_name(model) or "").strip().lower()
    timm = _import_timm(pattern)
    names = timm.list_pretrained(pattern) if "." in pattern else timm.list_models(pattern)
    if not names:
        raise InputError(f"no timm model matches '{pattern}'")
    return [f"timm:{name}" for name in names]


def timm_model_for_shapes(name: str, options: Mapping[str, object]) -> "nn.Module":
    """The model with its weights unset, so that even the largest is quick to build and takes little memory."""
    _import_timm(name)  # outside the block, which would slow the import
    from mma_sim.designs.unset_weights import UnsetWeights

    with UnsetWeights():
        return build_timm_model(name, options, pretrained=False)[0]


def build_timm_model(name: str, options: Mapping[str, object], *, pretrained: bool) -> tuple["nn.Module", bool]:
    """The model, and whether it has trained weights. With `pretrained`, timm downloads them if there are any.

    `options` go to `timm.create_model`; `pretrained=false` among them asks for random weights.
    """
    timm = _import_timm(name)
    from mma_sim.graphs.capture.user_code import describe_error, literal

    architecture, _, tag = name.partition(".")
    if not re.fullmatch(r"[\w.]+", name) or not timm.is_model(architecture):
        raise unknown_name("timm model", name, timm.list_models())
    released = timm.list_pretrained(f"{architecture}.*")
    if tag and name not in released:
        raise unknown_name("timm model", name, released)
    keywords: dict[str, Any] = {
        "num_classes" if key == "classes" else key.replace("-", "_"): literal(value)
        if isinstance(value, str)
        else value
        for key, value in options.items()
    }
    pretrained = bool(keywords.pop("pretrained", True)) and pretrained and bool(released)
    try:
        module = timm.create_model(name, **keywords)
    except Exception as error:
        raise InputError(f"timm cannot build {name}: {describe_error(error)}") from error
    try:
        return (timm.create_model(name, pretrained=True, **keywords) if pretrained else module), pretrained
    except Exception as error:
        raise InputError(
            f"cannot get the weights of timm:{name} ({describe_error(error)}); --set pretrained=false uses random ones"
        ) from error


def _import_timm(name: str) -> Any:
    if not find_spec("timm"):
        raise InputError(f"timm:{name} needs timm: run pip install timm")
    import timm

    return timm


def timm_size(module: "nn.Module") -> Size:
    """The size that the model was trained at."""
    _, height, width = vars(module).get("pretrained_cfg", {}).get("input_size", (3, 224, 224))
    return Size(width, height)


def timm_normalization(module: "nn.Module") -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """The mean and the standard deviation that it was trained with."""
    found = vars(module).get("pretrained_cfg", {})
    return (tuple(found["mean"]), tuple(found["std"])) if "mean" in found and "std" in found else None
