"""Fast-SCNN (Poudel, Liwicki and Cipolla, 2019), without its auxiliary heads."""

from torch import Tensor, nn

from mma_sim.designs.blocks import Segmenter, concatenate, height_and_width, resize, series
from mma_sim.designs.initialisation import initialise
from mma_sim.designs.options import FastSCNNOptions
from mma_sim.designs.two_branch import STYLE, FusionHead, bottleneck_stages, first_layer

_STAGES = ((64, 6, 3, 2), (96, 6, 3, 2), (128, 6, 3, 1))


class FastSCNN(Segmenter):
    """Takes the options of `FastSCNNOptions` as keywords."""

    align_corners = True

    def __init__(self, **options: object) -> None:
        super().__init__(FastSCNNOptions.from_mapping(options))
        self.detail = nn.Sequential(first_layer(), STYLE.dsc(32, 48, stride=2), STYLE.dsc(48, 64, stride=2))
        self.context = series(blocks=bottleneck_stages(64, _STAGES), pyramid=_PyramidPooling())
        self.fusion = FusionHead(64, self.options.classes)
        initialise(self)

    def scores(self, image: Tensor) -> Tensor:
        detail = self.detail(image)
        return self.fusion(detail, self.context(detail))


class _PyramidPooling(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            series(pool=nn.AdaptiveAvgPool2d(bins), reduce=STYLE.layer(128, 32)) for bins in (1, 2, 3, 6)
        )
        self.merge = STYLE.layer(256, 128)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(
            concatenate(x, *(resize(branch(x), height_and_width(x), align_corners=True) for branch in self.branches))
        )
