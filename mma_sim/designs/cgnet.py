"""CGNet (Wu, Tang, Zhang, Cao and Zhang, 2018), with M = 3 and N = 21."""

from torch import Tensor, nn

from mma_sim.designs.blocks import (
    Branches,
    ChannelAttention,
    LayerStyle,
    Residual,
    Segmenter,
    Stage,
    concatenate,
    pyramid,
    series,
)
from mma_sim.designs.initialisation import initialise
from mma_sim.designs.options import CGNetOptions


class CGNet(Segmenter):
    """Takes the options of `CGNetOptions` as keywords."""

    options: CGNetOptions

    def __init__(self, **options: object) -> None:
        super().__init__(CGNetOptions.from_mapping(options))
        self.style = style = LayerStyle(self.options.activation, norm_epsilon=1e-3)
        self.stem = style.stem()
        self.fuse1 = style.norm_act(35)
        blocks = [self._block(64, dilation=2, reduction=8) for _ in range(2)]
        self.stage2 = Stage(self._down(35, 64, dilation=2, reduction=8), blocks, nn.Identity(), style.norm_act(131))
        self.stage3 = series(
            down=self._down(131, 128, dilation=4, reduction=16),
            blocks=Branches(
                nn.Identity(), nn.Sequential(*(self._block(128, dilation=4, reduction=16) for _ in range(20)))
            ),
            fuse=style.norm_act(256),
        )
        self.classifier = style.conv(256, self.options.classes)
        initialise(self)

    def scores(self, image: Tensor) -> Tensor:
        half, quarter = pyramid(image, 2)
        x = self.fuse1(concatenate(self.stem(image), half))
        return self.classifier(self.stage3(self.stage2(x, quarter)))

    def _down(self, channels: int, out_channels: int, dilation: int, reduction: int) -> nn.Module:
        return series(
            down=self.style.layer(channels, out_channels, 3, stride=2),
            context=self._context(out_channels, dilation),
            reduce=self.style.conv(2 * out_channels, out_channels),
            attention=self._fglo(out_channels, reduction),
        )

    def _block(self, channels: int, dilation: int, reduction: int) -> nn.Module:
        return Residual(
            series(
                reduce=self.style.layer(channels, channels // 2),
                context=self._context(channels // 2, dilation),
                attention=self._fglo(channels, reduction),
            )
        )

    def _context(self, channels: int, dilation: int) -> nn.Module:
        """Local and surrounding context: a plain and a dilated depthwise 3x3, concatenated."""
        both = (self.style.conv(channels, channels, 3, dilation=each, groups=channels) for each in (1, dilation))
        return self.style.norm_act(2 * channels, Branches(*both))

    def _fglo(self, channels: int, reduction: int) -> nn.Module | None:
        if not self.options.attention:
            return None
        return ChannelAttention(nn.AdaptiveAvgPool2d(1), channels, reduction, nn.ReLU(), bias=True)
