"""The ladder family: plain dense layers on the way down, and a decoder that adds each level's features on the way up.

The MMA does a dense 3x3 layer of about 64 or 128 channels near its peak rate, and every layer costs a dispatch. So the
network has few layers, all dense, with ReLU and nothing else between them.
"""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from mma_sim.designs.blocks import LayerStyle, Residual, Segmenter, height_and_width, series, upsample
from mma_sim.designs.initialisation import align_downsampling, initialise, merge_shortcuts
from mma_sim.designs.options import NO_ENCODER, LadderOptions
from mma_sim.designs.timm_models import build_timm_model
from mma_sim.errors import InputError

_STYLE = LayerStyle()
_DEEPEST_LEVEL = 5


class Ladder(Segmenter):
    """Takes the options of `LadderOptions` as keywords. Level n works at the image's size divided by 2^n."""

    options: LadderOptions

    def __init__(self, **values: object) -> None:
        super().__init__(options := LadderOptions.from_mapping(values).resolved())
        self.encoder: nn.Module
        if options.encoder == NO_ENCODER:
            self.encoder, widths = _Encoder(options), options.widths[options.output_level - 1 :]
        else:
            self.encoder, widths = _backbone(options)
        width = options.decoder_width
        self.laterals = nn.ModuleList(nn.Identity() if each == width else _STYLE.layer(each, width) for each in widths)
        self.blends = nn.ModuleList(_Blend(width, options.upsampling) for _ in widths[1:])
        self.classifier = nn.Conv2d(width, options.classes, 1)
        if options.encoder == NO_ENCODER:
            initialise(self, residual_gain=0)
            align_downsampling(self)
        if not options.residual:
            merge_shortcuts(self.encoder)

    def scores(self, image: Tensor) -> Tensor:
        features = self.encoder(image)[-len(self.laterals) :]
        *levels, x = (lateral(each) for lateral, each in zip(self.laterals, features, strict=True))
        for blend, level in zip(self.blends, reversed(levels), strict=True):
            x = blend(level, x)
        return self.classifier(x)

    @classmethod
    def to_image_size(cls, scores: Tensor, size: Sequence[int]) -> Tensor:
        return upsample(scores, 2 ** round(math.log2(max(size) / max(height_and_width(scores)))), size)

    def load_pretrained_encoder(self) -> None:
        """Have timm fetch the backbone's published weights. Only the start of a training run needs them."""
        name = self.options.encoder
        backbone, is_trained = build_timm_model(name, {"features_only": True}, pretrained=True)
        if not is_trained:
            raise InputError(f"timm has no weights for {name}; --set pretrained=false trains it from random ones")
        self.encoder.load_state_dict(backbone.state_dict())


class _Blend(nn.Module):
    """Doubles the size of the deeper features, adds a level's, and mixes the sum with a 3x3 layer.

    Where the level's height or width is odd, doubling overshoots it by one. TIDL 8.6 cannot slice that off, so the
    level is padded to match, and the 3x3 layer gets no padding on that edge, which restores the level's size.
    """

    def __init__(self, width: int, upsampling: str) -> None:
        super().__init__()
        self.upsampling = upsampling
        self.conv = nn.Conv2d(width, width, 3, bias=False)
        self.norm = nn.BatchNorm2d(width)
        self.act = nn.ReLU()

    def forward(self, level: Tensor, deeper: Tensor) -> Tensor:
        extra_rows, extra_columns = (dimension % 2 for dimension in height_and_width(level))
        if extra_rows or extra_columns:
            level = functional.pad(level, (0, extra_columns, 0, extra_rows))
        total = level + upsample(deeper, 2, height_and_width(level), self.upsampling)
        return self.act(self.norm(self.conv(functional.pad(total, (1, 1 - extra_columns, 1, 1 - extra_rows)))))


class _Encoder(nn.Module):
    """Each level halves the size and then runs its blocks. Like a timm backbone, it gives every level's features."""

    def __init__(self, options: LadderOptions) -> None:
        super().__init__()
        channels = 3
        for level, (width, count) in enumerate(zip(options.widths, options.blocks, strict=True), start=1):
            dilations = [2 if level == _DEEPEST_LEVEL and index else 1 for index in range(count)]
            blocks = nn.Sequential(*(_block(width, dilation, options.residual) for dilation in dilations))
            self.add_module(f"level{level}", series(down=_STYLE.layer(channels, width, 3, stride=2), blocks=blocks))
            channels = width

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for level in self.children():
            x = level(x)
            features.append(x)
        return features


def _block(width: int, dilation: int, residual: bool) -> nn.Module:
    first = _STYLE.layer(width, width, 3, dilation=dilation)
    body = nn.Sequential(first, _STYLE.layer(width, width, 3, dilation=dilation, linear=residual))
    return Residual(body, nn.ReLU()) if residual else body


def _backbone(options: LadderOptions) -> tuple[nn.Module, tuple[int, ...]]:
    """A timm model with random weights, and the channels of the levels that the decoder reads."""
    name, wanted = options.encoder, [2**level for level in range(options.output_level, _DEEPEST_LEVEL + 1)]
    backbone: Any = build_timm_model(name, {"features_only": True}, pretrained=False)[0]
    strides = backbone.feature_info.reduction()
    if strides[-len(wanted) :] != wanted:
        raise InputError(
            f"the ladder's decoder reads features at strides {', '.join(map(str, wanted))}, "
            f"but those of {name} are at {', '.join(map(str, strides))}"
        )
    if getattr(backbone, "output_fmt", "NCHW") != "NCHW":
        raise InputError(f"{name} puts the channels of its features last; choose a convolutional backbone")
    return backbone, tuple(backbone.feature_info.channels()[-len(wanted) :])
