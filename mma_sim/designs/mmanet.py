"""MMANet (Lee, "Embedded Semantic Segmentation Network Optimized for Matrix Multiplication Accelerator").

The paper's text leaves the module counts, dilations and connections open. docs/designs.md says what is inferred.
"""

from collections.abc import Iterable, Sequence
from itertools import cycle, islice

from torch import Tensor, nn

from mma_sim.designs.blocks import (
    Branches,
    LayerStyle,
    Residual,
    Segmenter,
    concatenate,
    height_and_width,
    pyramid,
    series,
    upsample,
)
from mma_sim.designs.initialisation import align_downsampling, centre_dilated_depthwise, initialise
from mma_sim.designs.options import INJECTED_CHANNELS, MMANetOptions

_STYLE = LayerStyle()
_ASPP_DILATIONS = (6, 12, 18)


class MMANet(Segmenter):
    """Takes the options of `MMANetOptions` as keywords. Level n works at the image's size divided by 2^n."""

    options: MMANetOptions

    def __init__(self, **values: object) -> None:
        super().__init__(options := MMANetOptions.from_mapping(values).resolved())
        width1, width2 = options.level1_channels, options.level2_channels
        width3, width4 = options.level3_channels, options.level4_channels
        self.entry = _conv(options.entry1_conv, 3, width1, stride=2)
        self.thin = _STYLE.layer(width1, INJECTED_CHANNELS)
        self.level2 = _Level(options.entry2_conv, width1, width2, _level2_modules(options), long_path=False)
        self.level3 = _Level(options.level2_conv, width2, width3, _level3_modules(options), options.l3_long_path)
        self.level4 = _Level(options.level3_conv, width3, width4, _level4_modules(options), options.l4_long_path)
        self.l4_aspp = _level4_aspp(options) if options.l4_aspp else nn.Identity()
        decoder_channels = width4 + (width3 if options.l3_path else 0)
        self.l3_aspp = (
            _level3_aspp(options, decoder_channels) if options.l3_aspp else _STYLE.layer(decoder_channels, width3)
        )
        self.head = series(
            merge=_STYLE.layer(width3 + (width2 if options.l2_path else 0), options.head_channels),
            classifier=nn.Conv2d(options.head_channels, options.classes, 1),
        )
        initialise(self, residual_gain=0)
        align_downsampling(self)
        centre_dilated_depthwise(self.l3_aspp)

    def scores(self, image: Tensor) -> Tensor:
        level1 = self.entry(image)
        injected2, injected3, injected4 = pyramid(self.thin(level1), 3)
        level2 = self.level2(level1, injected2)
        level3 = self.level3(level2, injected3)
        x = upsample(self.l4_aspp(self.level4(level3, injected4)), 2, height_and_width(level3))
        x = upsample(self.l3_aspp(concatenate(x, level3) if self.options.l3_path else x), 2, height_and_width(level2))
        return self.head(concatenate(x, level2) if self.options.l2_path else x)

    @classmethod
    def to_image_size(cls, scores: Tensor, size: Sequence[int]) -> Tensor:
        return upsample(scores, 4, size)


class _Level(nn.Module):
    """Halves the size, appends the injected channels and runs the modules, with an optional long path round them."""

    def __init__(self, form: str, channels: int, width: int, modules: Iterable[nn.Module], long_path: bool) -> None:
        super().__init__()
        self.down = _conv(form, channels, width - INJECTED_CHANNELS, stride=2)
        self.blocks = nn.Sequential(*modules)
        self.merge = _STYLE.layer(2 * width, width) if long_path else None

    def forward(self, x: Tensor, injected: Tensor) -> Tensor:
        x = concatenate(self.down(x), injected)
        return self.blocks(x) if self.merge is None else self.merge(concatenate(self.blocks(x), x))


def _conv(
    form: str,
    channels: int,
    out_channels: int,
    kernel: int = 3,
    stride: int = 1,
    dilation: int = 1,
    *,
    linear: bool = False,
) -> nn.Module:
    build = _STYLE.dsc if form == "dsc" else _STYLE.layer
    return build(channels, out_channels, kernel, stride, dilation, linear=linear)


def _level2_modules(options: MMANetOptions) -> Iterable[nn.Module]:
    width = options.level2_channels
    for _ in range(options.level2_modules):
        yield Residual(_conv(options.level2_conv, width, width, linear=True), nn.ReLU())


def _level3_modules(options: MMANetOptions) -> Iterable[nn.Module]:
    """CGNet's surrounding context. In the DSC form, the 1x1 at the start is the pointwise half of both branches."""
    width = options.level3_channels
    inner = width if options.l3_serial else width // 2
    groups = inner if options.level3_conv == "dsc" else 1

    def branch(dilation: int, linear: bool = True) -> nn.Module:
        return _STYLE.layer(inner, inner, 3, dilation=dilation, groups=groups, linear=linear)

    for dilation in islice(cycle(options.level3_dilations), options.level3_modules):
        context: nn.Module
        if options.l3_serial:
            context = nn.Sequential(branch(1, linear=False), branch(1))
        else:
            context = Branches(branch(1), branch(dilation))
        yield Residual(series(reduce=_STYLE.layer(width, inner), context=context), nn.ReLU())


def _level4_modules(options: MMANetOptions) -> Iterable[nn.Module]:
    width, serial = options.level4_channels, options.l4_serial
    for _ in range(options.level4_modules):
        convs = [
            _conv(options.level4_conv, width, width, dilation=1 if serial else dilation)
            for dilation in options.level4_dilations
        ]
        body = series(
            context=nn.Sequential(*convs) if serial else Branches(*convs),
            merge=_STYLE.layer(width if serial else len(convs) * width, width, linear=True),
        )
        yield Residual(body, nn.ReLU())


def _level4_aspp(options: MMANetOptions) -> nn.Module:
    form, width = options.level4_conv, options.level4_channels
    branches = [_conv(form, width, width, dilation=dilation) for dilation in _ASPP_DILATIONS]
    if options.extended_path:
        branches.append(nn.Sequential(_conv(form, width, width, 5), _conv(form, width, width, 7)))
    return _aspp(width, width, branches)


def _level3_aspp(options: MMANetOptions, channels: int) -> nn.Module:
    width = options.level3_channels

    def branch(dilation: int) -> nn.Module:
        if options.level3_conv == "standard":
            return _STYLE.layer(channels, width, 3, dilation=dilation)
        # With the 1x1 first (the paper's IDSC), the depthwise layer runs on fewer channels.
        return series(pointwise=_STYLE.layer(channels, width), depthwise=_STYLE.depthwise(width, dilation=dilation))

    return _aspp(channels, width, [branch(dilation) for dilation in _ASPP_DILATIONS])


def _aspp(channels: int, width: int, branches: Sequence[nn.Module]) -> nn.Module:
    """A 1x1 layer beside `branches`, and another that merges them all."""
    return series(
        branches=Branches(_STYLE.layer(channels, width), *branches),
        merge=_STYLE.layer((1 + len(branches)) * width, width),
    )
