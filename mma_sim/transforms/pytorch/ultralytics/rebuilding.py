"""From a changed copy of an Ultralytics model to one that its own yaml builds, with the same weights and outputs."""

import inspect
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from mma_sim.errors import InputError
from mma_sim.graphs.capture.calls import values_in
from mma_sim.graphs.capture.user_code import describe_error
from mma_sim.transforms.pytorch.ultralytics.layers import STAGES, activations, is_conv_block, kind_of_layer, output_conv
from mma_sim.transforms.pytorch.ultralytics.rows import Multipliers, YamlRow, rows_of, with_rows

_RELU = "torch.nn.ReLU()"
_POOL = [3, 1, 1]  # the kernel, stride and padding of the max pool that TIDL takes
_POOLS_IN_SPPF = 3
_TOLERANCE = 1e-3  # of an output's norm
_PROBE_STRIDES = 2  # the height and width of the image that two models are compared on, in their largest stride
_SETTING_TYPES = (bool, int, float, str)

RowsWithLayers = list[tuple[YamlRow, nn.Module]]


def rebuilt_from_yaml(original: Any, changed: Any) -> nn.Module:
    """A model of `original`'s class that computes what `changed` does, built as Ultralytics' train() will build it.

    `changed` is a copy of `original` with its submodules at their old paths.
    """
    if new_weights := sorted(changed.state_dict().keys() - original.state_dict().keys()):
        raise _lost(f"it has no place for {new_weights[0]}")
    if has_new_relu := _has_new_relu(original, changed):
        changed = _with_relu_in_second_head(changed)
    carrier, multipliers = deepcopy(changed), Multipliers.of(original.yaml)
    triples = zip(rows_of(original.yaml), original.model, carrier.model, strict=True)
    groups = [_layers_for(row, old, new, multipliers) for row, old, new in triples]
    yaml = with_rows(original.yaml, [[row for row, _ in group] for group in groups])
    if has_new_relu:
        yaml["activation"] = _RELU
    carrier.model = nn.Sequential(*(layer for group in groups for _, layer in group))
    built = _built(original, yaml, carrier)
    if difference := _difference(changed, built):
        raise _lost(difference)
    result = deepcopy(original)
    result.model, result.save, result.yaml = built.model, built.save, yaml
    vars(result).pop("criterion", None)  # a loss that was made for the old head
    result._modules.pop("criterion", None)
    return result


def check_matches_yaml(model: Any) -> None:
    """Refuse a model that Ultralytics' train() would already not keep as it is."""
    if any(is_conv_block(block) and not hasattr(block, "bn") for block in model.modules()):
        raise InputError(
            "this Ultralytics model is fused, so it has no batch norms to train; load it again, and adapt it first"
        )
    if difference := _difference(model, _built(model, model.yaml, deepcopy(model))):
        raise InputError(
            f"this Ultralytics model is not what its yaml builds ({difference}), so its train() would not keep it. "
            "State your own changes in the yaml, or adapt the model as it was before them"
        )


def _lost(why: str) -> InputError:
    return InputError(f"Ultralytics' yaml cannot state these changes, so its train() would lose them: {why}")


def _has_new_relu(original: nn.Module, changed: nn.Module) -> bool:
    old, new = activations(original), activations(changed)
    return any(type(act) is nn.ReLU and type(old[path]) is not nn.ReLU for path, act in new.items())


def _with_relu_in_second_head(model: nn.Module) -> nn.Module:
    """YOLOv10 and YOLO26 also train a head that needs no NMS. It is not exported by default, so no plan names it."""
    model = deepcopy(model)
    for path in activations(model):
        if ".one2one_" in path:
            model.set_submodule(path, nn.ReLU())
    return model


def _layers_for(row: YamlRow, old: Any, new: Any, multipliers: Multipliers) -> RowsWithLayers:
    """The yaml rows that describe `new`, each with the submodule that holds its weights. This modifies `new`."""
    kind = kind_of_layer(old)
    if kind == "SPPF" and (type(new.m) is not type(old.m) or new.cv1.conv.weight.shape != old.cv1.conv.weight.shape):
        return _pooling_layers(row, old, new, multipliers)
    if kind in STAGES and (removed := [i for i, block in enumerate(new.m) if type(block) is not type(old.m[i])]):
        _drop_blocks(new, removed)
        row = row._replace(repeats=multipliers.nominal_repeats(len(new.m)))
    if (conv := output_conv(old)) is not None and (width := output_conv(new).out_channels) != conv.out_channels:
        arguments = [multipliers.nominal_width(width), *row.arguments[1:]]
        if kind not in ("Conv", "SPPF"):
            hidden = new.c if kind in STAGES else new.cv1.conv.out_channels
            arguments = _with_expansion(type(old), arguments, hidden, width)
        row = row._replace(arguments=arguments)
    return [(row, new)]


def _pooling_layers(row: YamlRow, old: Any, new: Any, multipliers: Multipliers) -> RowsWithLayers:
    """An SPPF as a row for each step, since its own row can state neither a chain of pools nor its inner width."""

    def conv_row(sources: Any, block: Any) -> YamlRow:
        arguments = [multipliers.nominal_width(block.conv.out_channels), 1, 1]
        no_activation = [None, 1, 1, False] if isinstance(block.act, nn.Identity) else []
        return YamlRow(sources, 1, "Conv", arguments + no_activation)

    kernel, pools = old.m.kernel_size, getattr(old, "n", _POOLS_IN_SPPF)
    if type(new.m) is type(old.m):
        pool = YamlRow(-1, 1, "nn.MaxPool2d", [kernel, 1, kernel // 2])
    else:
        pool = YamlRow(-1, multipliers.nominal_repeats(kernel // 2), "nn.MaxPool2d", _POOL)
    return [
        (conv_row(row.sources, new.cv1), new.cv1),
        *((deepcopy(pool), nn.Identity()) for _ in range(pools)),
        (YamlRow(list(range(-pools - 1, 0)), 1, "Concat", [1]), nn.Identity()),
        (conv_row(-1, new.cv2), new.cv2),
    ]


@torch.no_grad()
def _drop_blocks(stage: Any, removed: list[int]) -> None:
    """A bypassed block gives the concatenation a tensor twice, so the last convolution's weights for the two add up."""
    conv = stage.cv2.conv
    parts = list(conv.weight.split(stage.c, dim=1))  # for the two halves, and then for each block
    for index in reversed(removed):
        repeated = parts.pop(index + 2)
        parts[index + 1] = parts[index + 1] + repeated
        del stage.m[index]
    conv.weight = nn.Parameter(torch.cat(parts, dim=1), conv.weight.requires_grad)


def _with_expansion(kind: type, arguments: list[Any], hidden: int, width: int) -> list[Any]:
    """`arguments`, with the ratio `e` that keeps `hidden` channels inside a layer that now gives `width`."""
    # A row's arguments are the constructor's, without the input's width and the repeats.
    _, own_width, _, *others = inspect.signature(kind).parameters.values()
    parameters = [own_width, *others]
    position = [parameter.name for parameter in parameters].index("e")
    filled = arguments + [parameter.default for parameter in parameters[len(arguments) : position + 1]]
    filled[position] = round((hidden + 0.5) / width, 4)  # the product is rounded down
    return filled


def _built(original: Any, yaml: Mapping[str, Any], weights: Any) -> Any:
    """As train() does it: a new model from the yaml, which then loads what it can of `weights`."""
    # Some releases leave a yaml's activation on the class, for every later model of the process.
    owners = {each for block in original.modules() for each in type(block).__mro__ if "default_act" in vars(each)}
    defaults = {owner: vars(owner)["default_act"] for owner in owners}
    first = next(original.parameters())
    try:
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            model = type(original)(deepcopy(yaml), ch=_input_channels(original), verbose=False)
            model.load(weights, verbose=False)
    except Exception as error:
        raise InputError(f"Ultralytics cannot build this model from its yaml: {describe_error(error)}") from error
    finally:
        for owner, default in defaults.items():
            owner.default_act = default  # type: ignore[attr-defined]
    old_head, new_head = vars(original.model[-1]), vars(model.model[-1])
    new_head |= {key: value for key, value in old_head.items() if type(value) in _SETTING_TYPES and key not in new_head}
    for parameter, source in zip(model.parameters(), weights.parameters(), strict=False):
        parameter.requires_grad_(source.requires_grad)
    return model.to(first.device, first.dtype).train(original.training)


def _input_channels(model: nn.Module) -> int:
    return model.yaml.get("channels") or model.yaml.get("ch", 3)  # type: ignore[union-attr,operator]


def _difference(wanted: Any, built: Any) -> str | None:
    """How two models differ, if they do.

    They are compared with each batch's own statistics too, since an untrained model's signal dies out without them.
    """
    size, first = _PROBE_STRIDES * int(max(wanted.stride.max(), 32)), next(wanted.parameters())
    images = torch.rand(2, _input_channels(wanted), size, size, generator=torch.Generator().manual_seed(0))
    models = [deepcopy(model).float().eval() for model in (wanted, built)]
    for _ in range(2):
        with torch.no_grad():
            one, other = (_raw_outputs(model, images.to(first.device)) for model in models)
        if [tensor.shape for tensor in one] != [tensor.shape for tensor in other]:
            return "the outputs have other shapes"
        if not all((a - b).norm() <= _TOLERANCE * a.norm() for a, b in zip(one, other, strict=True)):
            return "the outputs differ"
        for norm in (each for model in models for each in model.modules() if isinstance(each, nn.BatchNorm2d)):
            norm.train()
    return None


def _raw_outputs(model: nn.Module, images: torch.Tensor) -> list[torch.Tensor]:
    """Those after the decoded one, which may be sorted by scores that rounding reorders."""
    decoded, *raw = values_in(torch.Tensor, model(images))
    return raw or [decoded]
