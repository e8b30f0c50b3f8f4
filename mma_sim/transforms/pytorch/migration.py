"""Reads the entries of version 1 plans, which name a change and its submodules and leave the new layers unsaid."""

from typing import Any

from torch import nn

from mma_sim.errors import InputError, unknown_name
from mma_sim.transforms.pytorch.initial_weights import is_dsc

_CHANGES = ("relu", "dsc", "standard")
_POINTWISE = {"strides": [1, 1], "dilations": [1, 1], "pads": [0] * 4, "group": 1}


def migrated(entry: Any, module: nn.Module) -> dict[str, Any]:
    """`entry` in today's form."""
    match entry:
        case {"change": str(change), "modules": [*paths]} if all(isinstance(path, str) for path in paths):
            if len(entry) > 2:
                return dict(entry)
        case _:
            raise InputError(f"a plan lists entries like {{'change': 'dsc', 'modules': ['conv1']}}, not {entry!r}")
    if (change := change.lower()) not in _CHANGES:
        raise unknown_name("change", change, _CHANGES)
    submodules = dict(module.named_modules(remove_duplicate=False))
    if unknown := [path for path in paths if path not in submodules]:
        raise InputError(f"the plan does not fit this module: {unknown_name('submodule', unknown[0], submodules)}")
    old = [submodules[path] for path in paths]
    if not (layers := _layers(change, old)):
        raise InputError(f"the plan does not fit this module: '{change}' cannot be made of {', '.join(paths)}")
    return {
        "change": change,
        "modules": paths,
        "kinds": [type(each).__name__ for each in old],
        "layers": {"inputs": 1, "layers": layers, "outputs": [len(layers)]},
        "everywhere": True,  # a shared submodule changed under all its names
    }


def _layers(change: str, old: list[Any]) -> list[dict[str, Any]]:
    match change, old:
        case "relu", [activation] if not activation._modules and all(p.dim() < 2 for p in activation.parameters()):
            return [{"name": "relu", "op": "Relu", "settings": {}, "operands": [0], "results": 1}]
        case "dsc", [nn.Conv2d(groups=1) as conv] if conv.kernel_size != (1, 1):
            window = _window(conv) | {"group": conv.in_channels}
            shapes = (conv.in_channels, 1, *conv.kernel_size), (conv.out_channels, conv.in_channels, 1, 1)
            return [
                _conv("depthwise", 0, shapes[0], window, conv, has_bias=False),
                _conv("pointwise", 1, shapes[1], _POINTWISE, conv, has_bias=conv.bias is not None),
            ]
        case "standard", [depthwise, *between, pointwise] if is_dsc([depthwise, pointwise]):
            has_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in between)
            has_bias = has_norm or depthwise.bias is not None or pointwise.bias is not None
            shape = (pointwise.out_channels, depthwise.in_channels, *depthwise.kernel_size)
            return [_conv("conv", 0, shape, _window(depthwise) | {"group": 1}, depthwise, has_bias=has_bias)]
    return []


def _window(conv: nn.Conv2d) -> dict[str, Any]:
    return {"strides": conv.stride, "dilations": conv.dilation, "padding": conv.padding, "mode": conv.padding_mode}


def _conv(
    name: str, source: int, shape: tuple[int, ...], settings: dict[str, Any], like: nn.Conv2d, *, has_bias: bool
) -> dict[str, Any]:
    shapes = [shape, shape[:1]] if has_bias else [shape]
    operands = [source, *({"shape": each, "trained": like.weight.requires_grad} for each in shapes)]
    return {"name": name, "op": "Conv", "settings": settings, "operands": operands, "results": 1}
