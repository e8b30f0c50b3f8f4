"""Running a module on samples, and watching its layers as it runs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mma_sim.adapting.recovery.samples import Batch
from mma_sim.errors import InputError
from mma_sim.graphs.capture import returned_tensors
from mma_sim.graphs.capture.threads import running_user_code
from mma_sim.graphs.capture.user_code import describe_error

Outputs: TypeAlias = dict[str, Tensor]  # named by their keys, fields or positions
Feed: TypeAlias = Callable[[Batch], Batch]  # makes the adapted module's input from the original's
Watcher: TypeAlias = Callable[[str, Tensor, Tensor], Tensor | None]  # (path, input, output) to a new output, if any

LABELS = "the labels"
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
WEIGHTED = (*CONVOLUTIONS, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d, nn.Linear)


def unchanged(batch: Batch) -> Batch:
    return batch


def frozen_copy(module: nn.Module) -> nn.Module:
    """A copy in eval mode, so that nothing that forward() stores reaches the user's module."""
    return deepcopy(module).eval().requires_grad_(False)


class _ArgMaxes(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.last_scores: Tensor | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.argmax, Tensor.argmax) and args:
            self.last_scores = args[0]
        return function(*args, **(kwargs or {}))


def run(module: nn.Module, batch: Batch, *, with_gradients: bool = False) -> Outputs:
    """Run `module` on `batch`. If the main output is an argmax, its scores take its name, and it is named LABELS."""
    weight = next((each for each in module.parameters() if each.is_floating_point()), torch.zeros(()))
    # Copies, since forward() may write to its input.
    inputs = {
        name: tensor.to(weight.device, weight.dtype if tensor.is_floating_point() else None, copy=True)
        for name, tensor in batch.items()
    }
    try:
        with torch.set_grad_enabled(with_gradients), running_user_code(), _ArgMaxes() as argmaxes:
            returned = module(*([inputs.pop("")] if "" in inputs else []), **inputs)
    except InputError:
        raise
    except Exception as error:
        shapes = ", ".join("x".join(map(str, tensor.shape)) for tensor in batch.values())
        raise InputError(f"the module fails on a batch of samples of {shapes}: {describe_error(error)}") from error
    outputs = dict(returned_tensors(returned))
    name, scores = main_output(outputs), argmaxes.last_scores
    if name and scores is not None and len(scores) == len(outputs[name]) and _holds_labels(outputs[name]):
        return outputs | {name: scores, LABELS: outputs[name]}
    return outputs


def main_output(outputs: Outputs) -> str | None:
    """The name of the only output, or of torchvision's `out`."""
    names = [name for name in outputs if name != LABELS]
    return "out" if "out" in names else names[0] if len(names) == 1 else None


def _holds_labels(output: Tensor) -> bool:
    """Labels may have been cast to floating point, to be resized."""
    return not output.is_floating_point() or (not output.requires_grad and bool((output == output.round()).all()))


@contextmanager
def watching(layers: Mapping[str, nn.Module], watcher: Watcher) -> Iterator[None]:
    """Call `watcher` after each of `layers` runs."""

    def hook_for(path: str) -> Callable[..., Tensor | None]:
        def hook(layer: nn.Module, args: Any, kwargs: Any, output: Tensor) -> Tensor | None:
            return watcher(path, next(iter((*args, *kwargs.values())), output), output)

        return hook

    with ExitStack() as hooks:
        for path, layer in layers.items():
            if not isinstance(layer, torch.jit.ScriptModule):  # which takes no hooks
                hooks.enter_context(layer.register_forward_hook(hook_for(path), with_kwargs=True))
        yield


def layers_of(module: nn.Module, kinds: tuple[type, ...]) -> dict[str, Any]:
    return {path: layer for path, layer in module.named_modules() if isinstance(layer, kinds)}


def channels_last(layer: nn.Module, features: Tensor) -> Tensor:
    """What `layer` reads or writes, with its channels as the last dimension."""
    return features if isinstance(layer, nn.Linear) else features.movedim(1, -1)
