"""Building a module only for its shapes. Drawing random weights is most of the time and memory that it would take."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_RANDOM_FILLS = frozenset({"normal_", "uniform_"})


class UnsetWeights(TorchFunctionMode):
    """Inside it, matrices and kernels keep the memory that they were given, which is then never touched."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name, tensor = getattr(func, "__name__", ""), args[0] if args else kwargs.get("tensor")
        changes_parameter = isinstance(tensor, torch.nn.Parameter) and name.endswith("_") and name[0] != "_"
        if (changes_parameter or name in _RANDOM_FILLS) and isinstance(tensor, torch.Tensor) and _is_large(tensor):
            return tensor
        return func(*args, **kwargs)


def _is_large(tensor: torch.Tensor) -> bool:
    """Capture can read the values of small constants, such as a scale."""
    return tensor.dim() > 1 and tensor.numel() > 1024
