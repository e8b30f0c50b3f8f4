"""LMFFNet-M-N (Shi, Shen, Yi, Weng, Huang, Luo and Zhou, 2023), as in its authors' code, and its ablations."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from mma_sim.designs.blocks import (
    ChannelAttention,
    Halves,
    LayerStyle,
    Residual,
    Segmenter,
    Stage,
    Sum,
    concatenate,
    crop,
    height_and_width,
    pyramid,
    resize,
    series,
)
from mma_sim.designs.dabnet import dab_block
from mma_sim.designs.erfnet import erfnet_decoder, factorised_convs, non_bottleneck
from mma_sim.designs.initialisation import initialise
from mma_sim.designs.options import LMFFNetOptions

# A stage with more blocks than dilations repeats the last one.
_FIRST_STAGE_DILATIONS = (2,)
_LATER_STAGE_DILATIONS = (4, 4, 8, 8, 16, 16, 32)
_ERFNET_DECODER_WIDTHS = (256, 128, 64, 16)


class LMFFNet(Segmenter):
    """Takes the options of `LMFFNetOptions` as keywords."""

    options: LMFFNetOptions

    def __init__(self, **options: object) -> None:
        super().__init__(LMFFNetOptions.from_mapping(options))
        self.style = LayerStyle(self.options.activation, norm_epsilon=1e-3)
        self.stem = self.style.stem()
        self.ffm_a = self._ffm(35)
        self.stages = nn.ModuleList()
        widths = [35 if self.options.ffm else 32]
        for index in range(self.options.stages):
            stage, width = self._stage(index, widths[-1])
            self.stages.append(stage)
            widths.append(width)
        self.decoder = self._decoder(widths[1], widths[-1])
        initialise(self)

    def scores(self, image: Tensor) -> Tensor:
        x, shrunken_images = self.stem(image), []
        if self.options.ffm:
            half, *shrunken_images = pyramid(image, 1 + (self.options.stages if self.options.long_connection else 0))
            x = self.ffm_a(concatenate(x, half))
        features = []
        for index, stage in enumerate(self.stages):
            x = stage(x, *shrunken_images[index : index + 1])
            features.append(x)
        if self.options.decoder == "mad":
            return self.decoder(features[0], x)
        return crop(self.decoder(x), height_and_width(image))

    def _stage(self, index: int, channels: int) -> tuple[Stage, int]:
        """A stage with its FFM-B, and the channels that it gives."""
        options, width = self.options, 64 * 2**index
        dilations: Sequence[int] = _LATER_STAGE_DILATIONS if index else _FIRST_STAGE_DILATIONS
        dilations = dilations if options.dilation else (1,)
        blocks = [
            _BLOCKS[options.block](self.style, width, dilations[min(position, len(dilations) - 1)])
            for position in range((options.m, options.n, *options.deep_blocks)[index])
        ]
        skip = self._attention(width) if options.ffm and options.short_connection else None
        out_channels = width + (0 if skip is None else width) + (3 if options.ffm and options.long_connection else 0)
        return Stage(self.style.down(channels, width), blocks, skip, self._ffm(out_channels)), out_channels

    def _ffm(self, channels: int) -> nn.Module:
        if not self.options.ffm:
            return nn.Identity()
        return series(before=self.style.norm_act(channels), mix=self.style.conv(channels, channels))

    def _attention(self, channels: int) -> nn.Module:
        if self.options.attention == "none":
            return nn.Identity()
        pool: nn.Module = nn.AdaptiveAvgPool2d(1)
        if self.options.attention == "pmca":
            mix = nn.Conv2d(channels, channels, 2, groups=channels, bias=False)
            pool = Sum(series(quarters=nn.AdaptiveAvgPool2d(2), mix=mix), pool)
        return ChannelAttention(pool, channels, 8, self.style.act(1), bias=False)

    def _decoder(self, first_channels: int, last_channels: int) -> nn.Module:
        if self.options.decoder == "mad":
            return _Mad(self.style, first_channels, last_channels, self.options.classes)
        if self.options.decoder == "erfnet":
            return erfnet_decoder(last_channels, _ERFNET_DECODER_WIDTHS[-self.options.stages :], self.options.classes)
        return self.style.conv(last_channels, self.options.classes)


class _Mad(nn.Module):
    """The multiscale attention decoder: a gate made from two stages multiplies the deeper one's class scores."""

    def __init__(self, style: LayerStyle, fine_channels: int, coarse_channels: int, classes: int) -> None:
        super().__init__()
        self.fine = style.conv(fine_channels, 16)
        self.coarse = style.conv(coarse_channels, 32)
        self.gate = nn.Sequential(style.depthwise(48), style.conv(48, classes), nn.Sigmoid())
        self.classifier = nn.Sequential(style.depthwise(coarse_channels), style.conv(coarse_channels, classes))

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        gate = self.gate(concatenate(self.fine(fine), resize(self.coarse(coarse), height_and_width(fine))))
        return resize(self.classifier(coarse), height_and_width(fine)) * gate


def _sem_block(style: LayerStyle, channels: int, dilation: int) -> nn.Module:
    """SEM-B, the split-extract-merge bottleneck."""
    half, quarter = channels // 2, channels // 4
    body = series(
        reduce=style.layer(channels, half, 3),
        extract=Halves(style.depthwise(quarter), style.depthwise(quarter, dilation=dilation)),
        merge=style.layer(half, half, 3),
        restore=style.conv(half, channels),
    )
    return Residual(body, style.norm_act(channels))


def _resnet_bottleneck(style: LayerStyle, channels: int, dilation: int) -> nn.Module:
    quarter = channels // 4
    body = series(
        reduce=style.layer(channels, quarter),
        context=style.layer(quarter, quarter, 3, dilation=dilation),
        restore=style.layer(quarter, channels, linear=True),
    )
    return Residual(body, style.act(channels))


def _split_shuffle_block(style: LayerStyle, channels: int, dilation: int) -> nn.Module:
    """LEDNet's SS-nbt."""
    halves = (factorised_convs(style, channels // 2, dilation, first) for first in ((3, 1), (1, 3)))
    return Residual(Halves(*halves), series(act=style.act(channels), shuffle=_ShuffleHalves()))


class _ShuffleHalves(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        channels, size = int(x.shape[1]), height_and_width(x)
        return x.reshape(-1, 2, channels // 2, *size).transpose(1, 2).reshape(-1, channels, *size)


_BLOCKS: dict[str, Callable[[LayerStyle, int, int], nn.Module]] = {
    "sem": _sem_block,
    "bottleneck": _resnet_bottleneck,
    "dab": dab_block,
    "ssnbt": _split_shuffle_block,
    "erfnet": non_bottleneck,
}
