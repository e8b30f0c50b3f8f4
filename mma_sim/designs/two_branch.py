"""What ContextNet and Fast-SCNN share: a shallow detail branch, a deep context branch, and their fusion."""

from collections.abc import Iterable

from torch import Tensor, nn

from mma_sim.designs.blocks import LayerStyle, Residual, height_and_width, resize, series

STYLE = LayerStyle()
_BIASED = LayerStyle(bias=True)


def first_layer() -> nn.Module:
    """Unpadded, as in the published code, so 640x480 becomes 319x239."""
    return STYLE.norm_act(32, nn.Conv2d(3, 32, 3, stride=2, bias=False))


def bottleneck_stages(channels: int, stages: Iterable[tuple[int, int, int, int]]) -> nn.Sequential:
    """Inverted residual blocks. A stage is (output channels, expansion, blocks, the first block's stride)."""
    blocks = nn.Sequential()
    for out_channels, expansion, count, stride in stages:
        for index in range(count):
            blocks.append(_inverted_residual(channels, out_channels, expansion, stride if index == 0 else 1))
            channels = out_channels
    return blocks


def _inverted_residual(channels: int, out_channels: int, expansion: int, stride: int) -> nn.Module:
    body = series(
        expand=STYLE.layer(channels, expansion * channels),
        project=STYLE.dsc(expansion * channels, out_channels, stride=stride, linear=True),
    )
    return Residual(body) if stride == 1 and channels == out_channels else body


class FusionHead(nn.Module):
    """Adds the context, resized, to the detail, and classifies the sum."""

    def __init__(self, detail_channels: int, classes: int) -> None:
        super().__init__()
        self.context = series(depthwise=STYLE.depthwise(128), pointwise=_BIASED.layer(128, 128, linear=True))
        self.detail = _BIASED.layer(detail_channels, 128, linear=True)
        self.act = nn.ReLU()
        self.classifier = nn.Sequential(
            STYLE.dsc(128, 128), STYLE.dsc(128, 128), nn.Dropout(0.1), _BIASED.conv(128, classes)
        )

    def forward(self, detail: Tensor, context: Tensor) -> Tensor:
        context = self.context(resize(context, height_and_width(detail), align_corners=True))
        return self.classifier(self.act(self.detail(detail) + context))
