"""The blocks that every design is built from."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from mma_sim.designs.options import DesignOptions

Kernel = int | tuple[int, int]  # one size for both, or (height, width)


def series(**steps: nn.Module | None) -> nn.Sequential:
    """Named steps, run in order. Those that are None are left out."""
    return nn.Sequential(OrderedDict((name, step) for name, step in steps.items() if step is not None))


@dataclass(frozen=True)
class LayerStyle:
    """What all the layers of one network share. Its methods settle padding, bias, batch norm and activation."""

    activation: str = "relu"
    norm_epsilon: float = 1e-5
    bias: bool = False

    def conv(
        self, channels: int, out_channels: int, kernel: Kernel = 1, stride: int = 1, dilation: int = 1, groups: int = 1
    ) -> nn.Conv2d:
        """A bare convolution, padded to keep the size at stride 1."""
        height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
        padding = (dilation * (height // 2), dilation * (width // 2))
        dilations = (dilation if height > 1 else 1, dilation if width > 1 else 1)
        return nn.Conv2d(channels, out_channels, (height, width), stride, padding, dilations, groups, self.bias)

    def act(self, channels: int) -> nn.Module:
        return nn.PReLU(channels) if self.activation == "prelu" else nn.ReLU()

    def norm_act(self, channels: int, conv: nn.Module | None = None, *, linear: bool = False) -> nn.Sequential:
        """Batch norm and, unless `linear`, the activation; after `conv` if there is one."""
        norm = nn.BatchNorm2d(channels, self.norm_epsilon)
        return series(conv=conv, norm=norm, act=None if linear else self.act(channels))

    def layer(
        self,
        channels: int,
        out_channels: int,
        kernel: Kernel = 1,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        *,
        linear: bool = False,
    ) -> nn.Sequential:
        """Convolution, batch norm and activation."""
        conv = self.conv(channels, out_channels, kernel, stride, dilation, groups)
        return self.norm_act(out_channels, conv, linear=linear)

    def depthwise(self, channels: int, kernel: Kernel = 3, stride: int = 1, dilation: int = 1) -> nn.Sequential:
        return self.layer(channels, channels, kernel, stride, dilation, channels)

    def dsc(
        self,
        channels: int,
        out_channels: int,
        kernel: Kernel = 3,
        stride: int = 1,
        dilation: int = 1,
        *,
        linear: bool = False,
    ) -> nn.Sequential:
        """A depthwise separable convolution: a depthwise layer, then a 1x1 layer."""
        return series(
            depthwise=self.depthwise(channels, kernel, stride, dilation),
            pointwise=self.layer(channels, out_channels, linear=linear),
        )

    def down(self, channels: int, out_channels: int) -> nn.Sequential:
        """Half the size. Where channels grow, a max pool carries the old channels and a convolution adds the rest."""
        if channels >= out_channels:
            return self.layer(channels, out_channels, 3, stride=2)
        # Rounding up matches the convolution's size where a dimension is odd.
        both = Branches(self.conv(channels, out_channels - channels, 3, stride=2), nn.MaxPool2d(2, ceil_mode=True))
        return self.norm_act(out_channels, both)

    def stem(self) -> nn.Sequential:
        """From the image to 32 channels at half its size."""
        return nn.Sequential(self.layer(3, 32, 3, stride=2), self.layer(32, 32, 3), self.layer(32, 32, 3))


class Branches(nn.ModuleList):
    """Modules that read the same input side by side. Their outputs are concatenated."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__(branches)

    def forward(self, x: Tensor) -> Tensor:
        return concatenate(*(branch(x) for branch in self))


class Halves(Branches):
    """Two modules side by side, each on its own half of the channels."""

    def forward(self, x: Tensor) -> Tensor:
        half = int(x.shape[1]) // 2
        return concatenate(*(branch(part) for branch, part in zip(self, x.split(half, dim=1), strict=True)))


class Sum(Branches):
    """Two modules that read the same input side by side. Their outputs are added."""

    def forward(self, x: Tensor) -> Tensor:
        first, second = self
        return first(x) + second(x)


class Residual(nn.Module):
    """`after(x + body(x))`."""

    def __init__(self, body: nn.Module, after: nn.Module | None = None) -> None:
        super().__init__()
        self.body = body
        self.after = nn.Identity() if after is None else after

    def forward(self, x: Tensor) -> Tensor:
        return self.after(x + self.body(x))


class Stage(nn.Module):
    """Downsampling and a run of blocks; `fuse` reads their output, their input and any `others`, concatenated."""

    def __init__(self, down: nn.Module, blocks: Iterable[nn.Module], skip: nn.Module | None, fuse: nn.Module) -> None:
        super().__init__()
        self.down = down
        self.blocks = nn.Sequential(*blocks)
        self.skip = skip  # what the blocks' input passes through; None leaves it out
        self.fuse = fuse

    def forward(self, x: Tensor, *others: Tensor) -> Tensor:
        x = self.down(x)
        features = [self.blocks(x)] if self.skip is None else [self.blocks(x), self.skip(x)]
        return self.fuse(concatenate(*features, *others))


class ChannelAttention(nn.Module):
    """Squeeze and excite: scales each channel by a weight worked out from `pool` of the whole input."""

    def __init__(self, pool: nn.Module, channels: int, reduction: int, activation: nn.Module, *, bias: bool) -> None:
        super().__init__()
        self.pool = pool
        hidden = channels // reduction
        self.excite = nn.Sequential(
            nn.Linear(channels, hidden, bias), activation, nn.Linear(hidden, channels, bias), nn.Sigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        weights = self.excite(self.pool(x).flatten(1))
        return x * weights.reshape(-1, int(x.shape[1]), 1, 1)


def concatenate(*features: Tensor) -> Tensor:
    return torch.cat(features, dim=1) if len(features) > 1 else features[0]


def halved(x: Tensor) -> Tensor:
    return functional.avg_pool2d(x, 3, stride=2, padding=1)


def pyramid(x: Tensor, levels: int) -> list[Tensor]:
    """`x` at 1/2, 1/4 and so on of its size."""
    features = [x]
    for _ in range(levels):
        features.append(halved(features[-1]))
    return features[1:]


def height_and_width(x: Tensor) -> tuple[int, int]:
    """Height and width as plain numbers, so that an export holds no shape arithmetic."""
    return int(x.shape[2]), int(x.shape[3])


def resize(x: Tensor, size: Sequence[int], *, align_corners: bool = False) -> Tensor:
    """Bilinear resize to (height, width). A whole scale is given as a scale, which is the form TIDL takes."""
    height, width = height_and_width(x)
    scale = size[0] // height
    if tuple(size) != (height * scale, width * scale):
        return functional.interpolate(x, tuple(size), mode="bilinear", align_corners=align_corners)
    if scale == 1:
        return x
    return functional.interpolate(x, scale_factor=float(scale), mode="bilinear", align_corners=align_corners)


def crop(x: Tensor, size: Sequence[int]) -> Tensor:
    """Drop the last rows and columns, which upsampling adds where a dimension did not halve evenly."""
    height, width = height_and_width(x)
    x = x[:, :, : size[0]] if height > size[0] else x
    return x[:, :, :, : size[1]] if width > size[1] else x


def upsample(x: Tensor, scale: int, size: Sequence[int], mode: str = "bilinear") -> Tensor:
    """To (height, width). TIDL resizes only by powers of two, so a size that did not halve evenly is cropped."""
    if any(length * scale < wanted for length, wanted in zip(height_and_width(x), size, strict=True)):
        return resize(x, size)  # after strides that round down
    return crop(functional.interpolate(x, scale_factor=float(scale), mode=mode), size)


class Segmenter(nn.Module):
    """A network from an image to class scores, which `options.head` may resize to the image and turn into labels."""

    align_corners = False

    def __init__(self, options: DesignOptions) -> None:
        super().__init__()
        self.options = options

    def scores(self, image: Tensor) -> Tensor:
        raise NotImplementedError

    @classmethod
    def to_image_size(cls, scores: Tensor, size: Sequence[int]) -> Tensor:
        return resize(scores, size, align_corners=cls.align_corners)

    def forward(self, image: Tensor) -> Tensor:
        scores = self.scores(image)
        if self.options.head == "scores":
            return scores
        scores = self.to_image_size(scores, height_and_width(image))
        return scores if self.options.head == "resize" else scores.argmax(dim=1, keepdim=True)
