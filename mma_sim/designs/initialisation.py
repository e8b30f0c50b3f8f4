"""The weights that a design starts from when it is trained from scratch. None of this changes its graph."""

import torch
from torch import Tensor, nn

from mma_sim.designs.blocks import Branches, Residual

_WEAK_GAIN = 0.2


@torch.no_grad()
def initialise(network: nn.Module, *, residual_gain: float = _WEAK_GAIN) -> None:
    """Kaiming-normal, with weak residual branches and classifier, so that it starts nearly shallow and undecided."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
    for weight in _last_weights(network):
        weight.mul_(_WEAK_GAIN)
    for module in network.modules():
        if isinstance(module, Residual):
            for weight in _last_weights(module.body):
                weight.mul_(residual_gain)


@torch.no_grad()
def align_downsampling(network: nn.Module) -> None:
    """Start each 3x3 of stride 2 as a 2x2 over the four pixels that its output replaces.

    The whole 3x3 is centred on the first of those pixels, but a resize takes the output to lie in their middle. The
    shifts add up, to 7.5 pixels after four layers, and a decoder without plain 3x3 layers cannot undo them.
    """
    for module in network.modules():
        if isinstance(module, nn.Conv2d) and (module.kernel_size, module.stride) == ((3, 3), (2, 2)):
            if module.groups > 1:
                module.weight.fill_(1 / 4)  # a random filter would lose the one channel that it reads
            else:
                module.weight.mul_(3 / 2)  # for the same variance from four taps as from nine
            module.weight[:, :, 0, :] = 0
            module.weight[:, :, :, 0] = 0


@torch.no_grad()
def centre_dilated_depthwise(network: nn.Module) -> None:
    """Start each dilated depthwise 3x3 on its centre pixel. With random taps far apart, it would scramble the image."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d) and module.groups > 1 and module.dilation != (1, 1):
            module.weight.mul_(1 / 10)
            module.weight[:, :, 1, 1] = 1 / 4


@torch.no_grad()
def merge_shortcuts(network: nn.Module) -> None:
    """Start each convolution of stride 1 as the identity plus a weak branch: a shortcut that needs no Add layer."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d) and module.stride == (1, 1):
            module.weight.mul_(1 / 8).add_(nn.init.dirac_(torch.empty_like(module.weight)))


def _last_weights(module: nn.Module) -> list[Tensor]:
    """The weights that set the scale of `module`'s output."""
    if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.BatchNorm2d):
        return [module.weight]
    each_child = [weights for child in module.children() if (weights := _last_weights(child))]
    if not each_child:
        return []
    return [weight for weights in each_child for weight in weights] if isinstance(module, Branches) else each_child[-1]
