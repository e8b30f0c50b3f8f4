"""ESPNetv2 for segmentation at scale 1.5 (Mehta, Rastegari, Shapiro and Hajishirzi, 2019)."""

from itertools import accumulate

from torch import Tensor, nn

from mma_sim.designs.blocks import (
    Branches,
    LayerStyle,
    Residual,
    Segmenter,
    concatenate,
    halved,
    height_and_width,
    pyramid,
    resize,
    series,
)
from mma_sim.designs.initialisation import initialise
from mma_sim.designs.options import ESPNetv2Options

_WIDE = (1, 2, 3, 4)
_NARROW = (1, 1, 2, 3)


class ESPNetv2(Segmenter):
    """Takes the options of `ESPNetv2Options` as keywords."""

    options: ESPNetv2Options
    align_corners = True

    def __init__(self, **options: object) -> None:
        super().__init__(ESPNetv2Options.from_mapping(options))
        style, classes = LayerStyle(self.options.activation), self.options.classes
        self.level1 = style.layer(3, 32, 3, stride=2)
        self.down2 = _StridedEesp(style, 32, 96)
        self.down3 = _StridedEesp(style, 96, 192)
        self.level3 = nn.Sequential(*(_eesp(style, 192, _WIDE) for _ in range(3)))
        self.down4 = _StridedEesp(style, 192, 384)
        self.level4 = nn.Sequential(*(_eesp(style, 384, _NARROW) for _ in range(7)), style.layer(384, 192))
        self.decoder3 = series(
            eesp=_core(style, 384, 192, _NARROW),
            act=style.act(192),
            pyramid=_EfficientPyramidPooling(style, 192),
            dropout=nn.Dropout2d(0.2),
            project=style.layer(192, classes),
        )
        self.decoder2 = style.layer(96 + classes, classes)
        self.decoder1 = series(dropout=nn.Dropout2d(0.2), classifier=style.conv(32 + classes, classes))
        initialise(self)

    def scores(self, image: Tensor) -> Tensor:
        _, quarter, eighth, sixteenth = pyramid(image, 4)
        level1 = self.level1(image)
        level2 = self.down2(level1, quarter)
        level3 = self.level3(self.down3(level2, eighth))
        x = self.level4(self.down4(level3, sixteenth))
        for skip, decoder in ((level3, self.decoder3), (level2, self.decoder2), (level1, self.decoder1)):
            x = decoder(concatenate(skip, resize(x, height_and_width(skip), align_corners=True)))
        return x


class _RunningSums(Branches):
    """Each branch's output is added to those before it, which hides the grid that dilation leaves."""

    def forward(self, x: Tensor) -> Tensor:
        return concatenate(*accumulate(branch(x) for branch in self))


def _core(
    style: LayerStyle, channels: int, out_channels: int, dilations: tuple[int, ...], stride: int = 1
) -> nn.Module:
    width = out_channels // 4
    branches = (style.conv(width, width, 3, stride, dilation, groups=width) for dilation in dilations)
    return series(
        reduce=style.layer(channels, width, groups=4),
        context=style.norm_act(out_channels, _RunningSums(*branches)),
        mix=style.layer(out_channels, out_channels, groups=4, linear=True),
    )


def _eesp(style: LayerStyle, channels: int, dilations: tuple[int, ...]) -> nn.Module:
    return Residual(_core(style, channels, channels, dilations), style.act(channels))


class _StridedEesp(nn.Module):
    def __init__(self, style: LayerStyle, channels: int, out_channels: int) -> None:
        super().__init__()
        self.core = _core(style, channels, out_channels - channels, _WIDE, stride=2)
        self.image = nn.Sequential(style.layer(3, 3, 3), style.layer(3, out_channels, linear=True))
        self.act = style.act(out_channels)

    def forward(self, x: Tensor, shrunken_image: Tensor) -> Tensor:
        return self.act(concatenate(halved(x), self.core(x)) + self.image(shrunken_image))


class _EfficientPyramidPooling(nn.Module):
    def __init__(self, style: LayerStyle, channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(style.conv(channels, channels, 3, groups=channels) for _ in range(4))
        self.merge = style.layer(5 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        pairs = zip(self.branches, pyramid(x, 4), strict=True)
        return self.merge(
            concatenate(x, *(resize(branch(small), height_and_width(x), align_corners=True) for branch, small in pairs))
        )
