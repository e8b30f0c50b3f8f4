"""ERFNet (Romera, Álvarez, Bergasa and Arroyo, 2017)."""

from collections.abc import Sequence

from torch import Tensor, nn

from mma_sim.designs.blocks import LayerStyle, Residual, Segmenter, crop, height_and_width, series
from mma_sim.designs.initialisation import initialise
from mma_sim.designs.options import ERFNetOptions

_STYLE = LayerStyle(norm_epsilon=1e-3, bias=True)


class ERFNet(Segmenter):
    """Takes the options of `ERFNetOptions` as keywords. Its scores have the image's size, with no resize."""

    def __init__(self, **options: object) -> None:
        super().__init__(ERFNetOptions.from_mapping(options))
        self.stage1 = _STYLE.down(3, 16)
        self.stage2 = series(down=_STYLE.down(16, 64), blocks=_blocks(64, (1,) * 5, dropout=0.03))
        self.stage3 = series(down=_STYLE.down(64, 128), blocks=_blocks(128, (2, 4, 8, 16) * 2, dropout=0.3))
        self.decoder = erfnet_decoder(128, (64, 16), self.options.classes)
        initialise(self)

    def scores(self, image: Tensor) -> Tensor:
        return crop(self.decoder(self.stage3(self.stage2(self.stage1(image)))), height_and_width(image))


def erfnet_decoder(channels: int, widths: Sequence[int], classes: int) -> nn.Module:
    """Doubles the size once for each of `widths`, and once more as it classifies."""
    steps: list[nn.Module] = []
    for width in widths:
        up = nn.ConvTranspose2d(channels, width, 3, stride=2, padding=1, output_padding=1)
        steps.append(series(up=_STYLE.norm_act(width, up), blocks=_blocks(width, (1, 1), dropout=0)))
        channels = width
    return nn.Sequential(*steps, nn.ConvTranspose2d(channels, classes, 2, stride=2))


def _blocks(channels: int, dilations: Sequence[int], dropout: float) -> nn.Module:
    return nn.Sequential(*(non_bottleneck(_STYLE, channels, dilation, dropout) for dilation in dilations))


def non_bottleneck(style: LayerStyle, channels: int, dilation: int, dropout: float = 0) -> nn.Module:
    """The non-bottleneck-1D block."""
    body = factorised_convs(style, channels, dilation)
    if dropout:
        body.add_module("dropout", nn.Dropout2d(dropout))
    return Residual(body, style.act(channels))


def factorised_convs(style: LayerStyle, channels: int, dilation: int, first: tuple[int, int] = (3, 1)) -> nn.Sequential:
    """Two 3x3 convolutions, plain and then dilated, each split into the kernel `first` and its transpose."""
    second = first[1], first[0]
    return nn.Sequential(
        series(conv=style.conv(channels, channels, first), act=style.act(channels)),
        style.layer(channels, channels, second),
        series(conv=style.conv(channels, channels, first, dilation=dilation), act=style.act(channels)),
        style.layer(channels, channels, second, dilation=dilation, linear=True),
    )
