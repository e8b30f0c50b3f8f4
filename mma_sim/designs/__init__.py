"""The built-in networks. This module loads no torch: only `build_design` does."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from mma_sim.designs.templates import graph_at_shape
from mma_sim.errors import InputError, require_extra, unknown_name
from mma_sim.graphs.graph import Graph, Shape
from mma_sim.graphs.graph_file import read_graph_file
from mma_sim.parsing import Size

if TYPE_CHECKING:
    from torch import nn

    from mma_sim.designs.options import DesignOptions

DEFAULT_SIZE = Size(640, 480)
DEFAULT_CLASSES = 19  # Cityscapes'
GRAPHS_FOLDER = Path(__file__).parent / "graphs"

# Design `name` is the class `Title` in the module `name`, and its options are `options.TitleOptions`.
DESIGN_TITLES = {
    "ladder": "Ladder",
    "mmanet": "MMANet",
    "lmffnet": "LMFFNet",
    "cgnet": "CGNet",
    "contextnet": "ContextNet",
    "dabnet": "DABNet",
    "edanet": "EDANet",
    "erfnet": "ERFNet",
    "fastscnn": "FastSCNN",
    "espnetv2": "ESPNetv2",
}
DESIGN_NAMES = tuple(DESIGN_TITLES)

# The design and options behind each shipped graph. The MMANet paper timed the "plain" variants.
SHIPPED_GRAPHS: Mapping[str, tuple[str, Mapping[str, object]]] = {
    **{name: (name, {}) for name in DESIGN_NAMES},
    "ladder_tiny": ("ladder", {"preset": "tiny"}),
    "ladder_small": ("ladder", {"preset": "small"}),
    "cgnet_plain": ("cgnet", {"activation": "relu", "attention": False}),
    "dabnet_plain": ("dabnet", {"activation": "relu"}),
    "espnetv2_plain": ("espnetv2", {"activation": "relu"}),
}

_NO_OPTIONS: Mapping[str, object] = MappingProxyType({})
_INPUT_NAME = "image"
_DEFAULT_SHAPE = (1, 3, DEFAULT_SIZE.height, DEFAULT_SIZE.width)


def build_design(name: str, options: Mapping[str, object] = _NO_OPTIONS) -> "nn.Module":
    """A design with fresh weights. Option values are Python values, or text as typed on a command line."""
    values = resolved_options(name, options)
    require_extra("torch", f"Building {name}")
    return getattr(import_module(f"mma_sim.designs.{name}"), DESIGN_TITLES[name])(**values)


def resolved_options(name: str, options: Mapping[str, object] = _NO_OPTIONS) -> dict[str, Any]:
    """Every option of a design as a JSON value, with nothing left to a default or to the simulator's choice."""
    return options_class(name).from_mapping(options).resolved().to_dict()


def options_class(name: str) -> "type[DesignOptions]":
    """The frozen dataclass that holds a design's options."""
    if name not in DESIGN_NAMES:
        raise unknown_name("design", name, DESIGN_NAMES)
    return getattr(import_module("mma_sim.designs.options"), f"{DESIGN_TITLES[name]}Options")


def list_designs() -> list[dict[str, str]]:
    """One row a design: its name and what it is."""
    return [{"design": name, "summary": options_class(name).summary} for name in DESIGN_NAMES]


def list_options(name: str) -> list[dict[str, str]]:
    """One row for each option of a design: its name, its default as typed, what it accepts and what it means."""
    return options_class(name).describe()


@lru_cache(maxsize=32)
def shipped_graph(name: str, input_shape: Shape = _DEFAULT_SHAPE, classes: int = DEFAULT_CLASSES) -> Graph:
    """The graph of a design at its default options, or of a variant such as `cgnet_plain`. It needs no torch."""
    if name not in SHIPPED_GRAPHS:
        raise unknown_name("design", name, SHIPPED_GRAPHS)
    return graph_at_shape(_template(name), input_shape, classes)


def matching_shipped_graph(name: str, options: Mapping[str, object], input_shapes: Mapping[str, Shape]) -> Graph | None:
    """The shipped graph of a design with these options, however they are written, if there is one."""
    if (found := _shipped_variant(name, options)) is None:
        return None
    variant, classes = found
    if unknown := sorted(input_shapes.keys() - {"", _INPUT_NAME}):
        raise unknown_name("input", unknown[0], [_INPUT_NAME])
    if len(input_shapes) > 1:
        raise InputError(f"the shape of '{_INPUT_NAME}' is given twice")
    graph = shipped_graph(variant, *input_shapes.values(), classes=classes)
    return graph if variant == name else replace(graph, name=name)


def _shipped_variant(name: str, options: Mapping[str, object]) -> tuple[str, int] | None:
    """Its name, and the number of classes."""
    if not options:
        return name, DEFAULT_CLASSES
    wanted = resolved_options(name, options)
    classes = wanted["classes"]
    for variant, (design, shipped_options) in SHIPPED_GRAPHS.items():
        if design == name and resolved_options(name, {**shipped_options, "classes": classes}) == wanted:
            return variant, classes
    return None


@cache
def _template(name: str) -> Graph:
    return read_graph_file(GRAPHS_FOLDER / f"{name}.jsonl")
