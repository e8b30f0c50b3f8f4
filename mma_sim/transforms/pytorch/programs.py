"""A forward() as a list of steps, and the module that runs such a list in place of its own forward()."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, reduce, wraps
from typing import Any, NamedTuple

import torch
from torch import nn

from mma_sim.graphs.capture.calls import map_values, values_in
from mma_sim.transforms.pytorch.layers import size_of


class Ref(NamedTuple):
    """The value of an earlier step."""

    name: str


class ForwardStep(NamedTuple):
    name: str
    kind: str  # as in torch.fx: placeholder, get_attr, call_module, call_method, call_function or output
    target: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    @property
    def reads(self) -> list[str]:
        return [ref.name for ref in values_in(Ref, (self.arguments, self.keywords))]

    def given(self, values: Mapping[str, Any]) -> Any:
        """Its arguments and keywords."""
        return map_values(lambda ref: values[ref.name], Ref, (self.arguments, self.keywords))

    def call(self, *arguments: Any, **keywords: Any) -> Any:
        """Run a function or a method."""
        if self.kind == "call_method":
            return getattr(arguments[0], self.target)(*arguments[1:], **keywords)
        return self.target(*arguments, **keywords)


Step = ForwardStep  # its name in the adapted modules that earlier releases pickled


class Forward(NamedTuple):
    """The steps that a module runs in each mode."""

    form: Any  # of the arguments that they were traced for
    # By training mode, and whether the sizes are as planned.
    programs: Mapping[tuple[bool, bool], Sequence[ForwardStep]]
    planned_sizes: list[list[int]] | None  # of the arguments, if a change holds at those alone

    def run(self, module: nn.Module, arguments: Mapping[str, Any]) -> Any:
        if form_of(arguments) != self.form:
            raise TypeError(f"{type(module).__name__} was adapted for other kinds of arguments than it is given now")
        inputs = list(variables_in(arguments))
        sizes = [size_of(each.shape) for each in inputs if isinstance(each, torch.Tensor)]
        values: dict[str, Any] = {}
        for step in self.programs[module.training, self.planned_sizes is None or sizes == self.planned_sizes]:
            given, keywords = step.given(values)
            if step.kind == "output":
                return given[0]
            if step.kind == "placeholder":
                values[step.name] = inputs[step.target]
            elif step.kind in ("get_attr", "call_module"):
                found: Any = reduce(getattr, step.target.split("."), module)
                values[step.name] = found if step.kind == "get_attr" else found(*given, **keywords)
            else:
                values[step.name] = step.call(*given, **keywords)
        return None


def bound_arguments(
    signature: inspect.Signature, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments of a call by the names of its parameters, with the defaults."""
    bound = signature.bind(*arguments, **keywords)
    bound.apply_defaults()
    return dict(bound.arguments)


def forward_signature(kind: type[nn.Module]) -> inspect.Signature:
    signature = inspect.signature(kind.forward)
    return signature.replace(parameters=list(signature.parameters.values())[1:])


def form_of(value: Any) -> Any:
    """What a trace depends on, as plain data: the containers, and the values that a forward() would branch on."""
    if value is None or isinstance(value, bool | str):
        return {"value": value}
    if type(value) in (list, tuple):
        return {type(value).__name__: [form_of(item) for item in value]}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": [[key, form_of(item)] for key, item in value.items()]}
    return "variable"


def variables_in(value: Any) -> Iterator[Any]:
    """The values that `form_of` leaves open, in order."""
    form = form_of(value)
    if form == "variable":
        yield value
    elif "value" not in form:
        for item in value.values() if "dict" in form else value:
            yield from variables_in(item)


def filled(form: Any, variables: Iterator[Any]) -> Any:
    """A value of this form."""
    if form == "variable":
        return next(variables)
    ((kind, content),) = form.items()
    if kind == "dict":
        return {key: filled(item, variables) for key, item in content}
    return content if kind == "value" else {"list": list, "tuple": tuple}[kind](filled(i, variables) for i in content)


def rewire(module: nn.Module, forward: Forward) -> None:
    """Let `module` run `forward`. It stays an instance of its class, with all its attributes and other methods."""
    module.__class__ = _rewired_class(vars(type(module)).get("_original_class", type(module)))
    vars(module)["_adapted_forward"] = forward


@cache
def _rewired_class(original: type[nn.Module]) -> type[nn.Module]:
    signature = forward_signature(original)

    @wraps(original.forward)
    def forward(self: nn.Module, *arguments: Any, **keywords: Any) -> Any:
        return vars(self)["_adapted_forward"].run(self, bound_arguments(signature, arguments, keywords))

    def reduce_ex(self: nn.Module, protocol: int) -> Any:
        """For copy and pickle, which cannot find this class by name."""
        return _blank_rewired, (original,), self.__getstate__()

    members = {"forward": forward, "__reduce_ex__": reduce_ex, "_original_class": original}
    return type(original.__name__, (original,), members | {"__module__": __name__})


def _blank_rewired(original: Any) -> nn.Module:
    return object.__new__(_rewired_class(original))
