"""What a torch operator's schema says about it."""

from functools import cache
from typing import Any, NamedTuple

import torch

from mma_sim.graphs.capture.operators import TRANSLATORS
from mma_sim.graphs.capture.shapes import Arguments

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class OperatorTraits(NamedTuple):
    name: str
    defaults: Arguments
    is_composite: bool  # torch defines it by other operators, and it has no translation of its own
    is_view: bool
    needs_values: bool
    reads_shape_only: bool
    written: tuple[str, ...]  # the arguments that receive its results


@cache
def traits_of(operator: Any) -> OperatorTraits:
    schema = operator._schema
    name = schema.name.removeprefix("aten::")
    is_composite = operator.has_kernel_for_dispatch_key(COMPOSITE) and (
        name not in TRANSLATORS or schema.overload_name == "vec" or (name == "where" and len(schema.arguments) == 1)
    )
    in_place = name.endswith("_") and not name.endswith("__") and schema.is_mutable
    return OperatorTraits(
        name,
        {argument.name: argument.default_value for argument in schema.arguments},
        is_composite,
        operator.is_view,
        bool(_NEEDS_VALUES.intersection(operator.tags)) and name not in TRANSLATORS,
        name.endswith("_like") or name.startswith("new_"),
        tuple(argument.name for index, argument in enumerate(schema.arguments) if argument.is_out or in_place > index),
    )


@cache
def plain_operator(name: str, namespace: str, argument_names: tuple[str, ...]) -> Any:
    """The overload that takes the same arguments and writes to none of them, if there is one."""
    packet = getattr(getattr(torch.ops, namespace), name.rpartition("::")[2], None)
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    fitting = (o for o in overloads if tuple(traits_of(o).defaults) == argument_names and not traits_of(o).written)
    return next(fitting, None)
