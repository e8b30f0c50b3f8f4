"""ContextNet (Poudel, Bonde, Liwicki and Zach, 2018), without its auxiliary head."""

from torch import Tensor, nn

from mma_sim.designs.blocks import Segmenter, height_and_width, resize, series
from mma_sim.designs.initialisation import initialise
from mma_sim.designs.options import ContextNetOptions
from mma_sim.designs.two_branch import STYLE, FusionHead, bottleneck_stages, first_layer

_STAGES = ((32, 1, 1, 1), (32, 6, 1, 1), (48, 6, 3, 2), (64, 6, 3, 2), (96, 6, 2, 1), (128, 6, 2, 1))


class ContextNet(Segmenter):
    """Takes the options of `ContextNetOptions` as keywords."""

    align_corners = True

    def __init__(self, **options: object) -> None:
        super().__init__(ContextNetOptions.from_mapping(options))
        self.detail = nn.Sequential(
            first_layer(), STYLE.dsc(32, 64, stride=2), STYLE.dsc(64, 128, stride=2), STYLE.dsc(128, 128)
        )
        self.context = series(first=first_layer(), blocks=bottleneck_stages(32, _STAGES))
        self.fusion = FusionHead(128, self.options.classes)
        initialise(self)

    def scores(self, image: Tensor) -> Tensor:
        detail = self.detail(image)
        height, width = height_and_width(image)
        quarter = resize(image, (height // 4, width // 4), align_corners=True)
        return self.fusion(detail, self.context(quarter))
