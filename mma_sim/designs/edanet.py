"""EDANet (Lo, Hang, Chan and Lin, 2019)."""

from torch import Tensor, nn

from mma_sim.designs.blocks import Branches, LayerStyle, Segmenter, series
from mma_sim.designs.initialisation import initialise
from mma_sim.designs.options import EDANetOptions

_STYLE = LayerStyle(bias=True)
_GROWTH_CHANNELS = 40


class EDANet(Segmenter):
    """Takes the options of `EDANetOptions` as keywords."""

    align_corners = True

    def __init__(self, **options: object) -> None:
        super().__init__(EDANetOptions.from_mapping(options))
        self.stage1 = _STYLE.down(3, 15)
        self.stage2 = _stage(15, 60, dilations=(1, 1, 1, 2, 2))
        self.stage3 = _stage(260, 130, dilations=(2, 2, 4, 4, 8, 8, 16, 16))
        self.classifier = _STYLE.conv(450, self.options.classes)
        initialise(self)

    def scores(self, image: Tensor) -> Tensor:
        return self.classifier(self.stage3(self.stage2(self.stage1(image))))


def _stage(channels: int, width: int, dilations: tuple[int, ...]) -> nn.Module:
    blocks = (_dense_block(width + index * _GROWTH_CHANNELS, dilation) for index, dilation in enumerate(dilations))
    return series(down=_STYLE.down(channels, width), blocks=nn.Sequential(*blocks))


def _dense_block(channels: int, dilation: int) -> nn.Module:
    width = _GROWTH_CHANNELS
    new_channels = series(
        reduce=_STYLE.layer(channels, width),
        tall=_STYLE.conv(width, width, (3, 1)),
        wide=_STYLE.layer(width, width, (1, 3)),
        dilated_tall=_STYLE.conv(width, width, (3, 1), dilation=dilation),
        dilated_wide=_STYLE.layer(width, width, (1, 3), dilation=dilation),
        dropout=nn.Dropout2d(0.02),
    )
    return Branches(new_channels, nn.Identity())
