"""Tensors that have a shape and no data, and what the recorder knows of each."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import _disable_current_modes

from mma_sim.graphs.graph import Shape, Tensor

Compute = Callable[[], torch.Tensor]

_CPU = torch.device("cpu")


class NeedsDataError(Exception):
    """forward() asked for values that only a real run would give."""


class TensorLayout(NamedTuple):
    shape: Shape
    dtype: torch.dtype
    strides: Shape | None = None  # None: contiguous
    offset: int = 0

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "TensorLayout":
        if tensor.is_contiguous() and not tensor.storage_offset():
            return cls(tuple(tensor.shape), tensor.dtype)
        return cls(tuple(tensor.shape), tensor.dtype, tensor.stride(), int(tensor.storage_offset()))

    def tensor(self, name: str) -> Tensor:
        return Tensor(name, self.shape, _numpy_name(self.dtype))

    def constant(self, name: str, scalar: float | None, parameters: tuple[tuple[str, int], ...] = ()) -> Tensor:
        return Tensor(name, self.shape, _numpy_name(self.dtype), True, scalar, parameters)

    def on_meta(self) -> torch.Tensor:
        if self.strides is None:
            return torch.empty(self.shape, dtype=self.dtype, device="meta")
        return torch.empty(0, dtype=self.dtype, device="meta").as_strided(self.shape, self.strides, self.offset)


class TensorContent(NamedTuple):
    """What a tensor holds at one moment."""

    tensor: Tensor
    compute: Compute | None = None  # a constant's real values, worked out only if they are asked for
    products: frozenset[tuple[str, int]] = frozenset()  # of constants alone, that it was made with: (name, MACs)
    stored: frozenset[int] = frozenset()  # the ids of the real tensors that a constant was made from

    def real(self) -> torch.Tensor:
        if self.compute is None:
            raise NeedsDataError("this tensor was made during capture: it has a shape, but no values")
        with outside_capture():
            return self.compute()


class ViewOrigin(NamedTuple):
    """How a tensor that shares another's memory was taken from it."""

    base: "TensorState"
    operator: Any
    arguments: dict[str, Any]
    position: int  # among the operator's results


@dataclass(eq=False, slots=True, weakref_slot=True)
class TensorState:
    """What the recorder knows of one torch tensor. In-place operators change its content."""

    layout: TensorLayout
    content: TensorContent
    view: ViewOrigin | None = None
    views: list["weakref.ref[TensorState]"] = field(default_factory=list)
    stale: bool = False  # its base was written to, so the view must be taken again

    def live_views(self) -> list["TensorState"]:
        self.views = [reference for reference in self.views if reference()]
        return [view for reference in self.views if (view := reference())]


class FakeTensor(torch.Tensor):
    """What forward() is given in place of a tensor. It claims to be on the CPU, and has no memory."""

    state: TensorState
    read: Callable[[TensorState], TensorContent]

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, state: TensorState, read: Callable[[TensorState], TensorContent]) -> "FakeTensor":
        shape, dtype, strides, offset = state.layout
        self = torch.Tensor._make_wrapper_subclass(cls, shape, strides, offset or None, dtype=dtype, device=_CPU)
        self.state, self.read = state, read
        return self

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        # Reached only after capture, by a constant that forward() left in a global cache: it turns real.
        args, kwargs = map_nested(FakeTensor.computed, FakeTensor, (args, kwargs or {}))
        return operator(*args, **kwargs)

    def computed(self) -> torch.Tensor:
        return self.read(self.state).real()

    def become(self, other: "FakeTensor") -> None:
        """Take the shape and the state of `other`."""
        if other.state.layout != self.state.layout:
            with torch._C._DisableTorchDispatch():
                torch._C.TensorBase.data.__set__(self, other)  # type: ignore[attr-defined]
        self.state = other.state

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, other: torch.Tensor) -> None:
        self.become(other.detach())  # type: ignore[arg-type]

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        values = self.computed()
        with outside_capture():
            return values.numpy(force=True).copy()

    def __deepcopy__(self, memo: object) -> torch.Tensor:
        return self.clone()

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return f"tensor(..., size={tuple(self.shape)})"

    def __format__(self, format_spec: str) -> str:
        return repr(self)


def _numpy_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def map_nested(change: Callable[[Any], Any], kind: type, value: Any) -> Any:
    """`value` with `change` applied to each `kind` in it, through lists, tuples and dicts."""
    if isinstance(value, kind):
        return change(value)
    if type(value) is list or type(value) is tuple:
        return [map_nested(change, kind, item) for item in value]
    if type(value) is dict:
        return {key: map_nested(change, kind, item) for key, item in value.items()}
    return value


def flatten(kind: type, nested: Any) -> list[Any]:
    found: list[Any] = []
    map_nested(found.append, kind, nested)
    return found


@contextmanager
def outside_capture() -> Iterator[None]:
    """Let operators really run."""
    with _disable_current_modes(), torch.no_grad():
        yield
