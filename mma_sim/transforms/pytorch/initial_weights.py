"""Initial weights for new convolutions, from the layers that they replace. This needs no Graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn


@torch.no_grad()
def carry_weights(old: Sequence[nn.Module], new: nn.Module) -> None:
    """Initialise a DSC from the convolution that it replaces, or the reverse. Other layers keep their weights."""
    before, after = (
        [m for each in group for m in each.modules() if isinstance(m, nn.Conv2d)] for group in (old, [new])
    )
    if len(before) == 1 and is_dsc(after) and before[0].weight.shape == _merged_shape(*after):
        _separate(before[0], *after)
    elif len(after) == 1 and is_dsc(before) and after[0].weight.shape == _merged_shape(*before):
        layers = [layer for each in old for layer in each.modules()]
        between = layers[layers.index(before[0]) : layers.index(before[1])]
        _merge(before[0], [each for each in between if isinstance(each, nn.BatchNorm2d)], before[1], after[0])


def is_dsc(convs: Sequence[Any]) -> bool:
    if len(convs) != 2 or not all(isinstance(conv, nn.Conv2d) for conv in convs):
        return False
    depthwise, pointwise = convs
    return (
        depthwise.groups == depthwise.in_channels
        and depthwise.out_channels == pointwise.in_channels
        and (pointwise.kernel_size, pointwise.stride, pointwise.groups) == ((1, 1), (1, 1), 1)
    )


def _merged_shape(depthwise: nn.Conv2d, pointwise: nn.Conv2d) -> tuple[int, ...]:
    return pointwise.out_channels, depthwise.in_channels, *depthwise.kernel_size


def _separate(conv: nn.Conv2d, depthwise: nn.Conv2d, pointwise: nn.Conv2d) -> None:
    """The nearest DSC in least squares: for each input channel, the first singular vectors of its filters."""
    filters = conv.weight.float().flatten(2).transpose(0, 1)  # input channel, output channel, tap
    kernels = torch.linalg.svd(filters, full_matrices=False).Vh[:, 0]
    depthwise.weight.copy_(kernels.reshape(depthwise.weight.shape))
    pointwise.weight.copy_((filters @ kernels[:, :, None]).transpose(0, 1)[..., None])
    if depthwise.bias is not None:
        depthwise.bias.zero_()
    if pointwise.bias is not None:
        pointwise.bias.copy_(0 if conv.bias is None else conv.bias)  # type: ignore[arg-type]


def _merge(depthwise: nn.Conv2d, norms: Sequence[Any], pointwise: nn.Conv2d, conv: nn.Conv2d) -> None:
    """Set `conv` to compute what the pair did, ignoring any activation between them."""
    kernels = depthwise.weight.float()[:, 0]
    shift = kernels.new_zeros(len(kernels)) if depthwise.bias is None else depthwise.bias.float()
    for norm in (norm for norm in norms if norm.running_var is not None):
        scale = (norm.running_var + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
        kernels = kernels * scale[:, None, None]
        shift = (shift - norm.running_mean) * scale + (norm.bias if norm.affine else 0)
    mixing = pointwise.weight.float()[:, :, 0, 0]
    conv.weight.copy_((mixing[:, :, None, None] * kernels).unflatten(1, (depthwise.in_channels, -1)).sum(2))
    if conv.bias is not None:
        conv.bias.copy_(mixing @ shift + (0 if pointwise.bias is None else pointwise.bias))
