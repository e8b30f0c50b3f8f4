"""A plain segmenter on a pretrained ResNet-18, for adapt_accuracy.py: `mmasim train benchmarks/ladder.py:build`."""

import timm
import torch
import torch_pruning
from torch import Tensor, nn
from torch.nn import functional

WIDTH = 64


def _conv_bn_relu(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


class Ladder(nn.Module):
    """Climbs from 1/32 of the image's size to 1/4, adding the encoder's features at each level."""

    def __init__(self, classes: int, pretrained: bool) -> None:
        super().__init__()
        self.encoder = timm.create_model(
            "resnet18.a1_in1k", pretrained=pretrained, features_only=True, out_indices=(1, 2, 3, 4)
        )
        widths = self.encoder.feature_info.channels()
        self.laterals = nn.ModuleList(
            nn.Identity() if width == WIDTH else _conv_bn_relu(width, WIDTH, 1) for width in widths
        )
        self.blends = nn.ModuleList(_conv_bn_relu(WIDTH, WIDTH, 3) for _ in widths[1:])
        self.classifier = nn.Conv2d(WIDTH, classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        levels = [lateral(features) for lateral, features in zip(self.laterals, self.encoder(image), strict=True)]
        features = levels.pop()
        for blend in self.blends:
            level = levels.pop()
            features = blend(level + functional.interpolate(features, size=level.shape[2:], mode="bilinear"))
        return self.classifier(features)


def build(classes: int = 11, pretrained: bool = True) -> nn.Module:
    return Ladder(classes, pretrained)


def prune_by_magnitude(network: nn.Module, ratio: float) -> nn.Module:
    """The baseline, in place: torch-pruning takes `ratio` of the channels of every layer that is wider than 64."""
    narrow = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d) and layer.out_channels <= WIDTH]
    torch_pruning.pruner.MagnitudePruner(
        network.eval(),
        torch.zeros(1, 3, 64, 64),
        torch_pruning.importance.GroupMagnitudeImportance(p=2),
        pruning_ratio=ratio,
        ignored_layers=narrow,
    ).step()
    return network


def pruned(ratio: float, classes: int = 11) -> nn.Module:
    """The baseline's shape, to load its checkpoint into."""
    return prune_by_magnitude(Ladder(classes, pretrained=False), ratio)
