"""DABNet (Li, Yun, Kim and Kim, 2019)."""

from torch import Tensor, nn

from mma_sim.designs.blocks import LayerStyle, Residual, Segmenter, Stage, Sum, concatenate, pyramid, series
from mma_sim.designs.initialisation import initialise
from mma_sim.designs.options import DABNetOptions


class DABNet(Segmenter):
    """Takes the options of `DABNetOptions` as keywords."""

    options: DABNetOptions

    def __init__(self, **options: object) -> None:
        super().__init__(DABNetOptions.from_mapping(options))
        style = LayerStyle(self.options.activation, norm_epsilon=1e-3)
        self.stem = style.stem()
        self.fuse1 = style.norm_act(35)
        self.stage2 = _stage(style, 35, 64, dilations=(2, 2, 2))
        self.stage3 = _stage(style, 131, 128, dilations=(4, 4, 8, 8, 16, 16))
        self.classifier = style.conv(259, self.options.classes)
        initialise(self)

    def scores(self, image: Tensor) -> Tensor:
        half, quarter, eighth = pyramid(image, 3)
        x = self.fuse1(concatenate(self.stem(image), half))
        return self.classifier(self.stage3(self.stage2(x, quarter), eighth))


def _stage(style: LayerStyle, channels: int, width: int, dilations: tuple[int, ...]) -> Stage:
    blocks = [dab_block(style, width, dilation) for dilation in dilations]
    return Stage(style.down(channels, width), blocks, nn.Identity(), style.norm_act(2 * width + 3))


def dab_block(style: LayerStyle, channels: int, dilation: int) -> nn.Module:
    """The depthwise asymmetric bottleneck."""
    half = channels // 2
    branches = (
        nn.Sequential(style.depthwise(half, (3, 1), dilation=each), style.depthwise(half, (1, 3), dilation=each))
        for each in (1, dilation)
    )
    return Residual(
        series(
            before=style.norm_act(channels),
            reduce=style.layer(channels, half, 3),
            context=style.norm_act(half, Sum(*branches)),
            restore=style.conv(half, channels),
        )
    )
