"""Cross-entropy with class weights and hard-pixel mining. No shape depends on the data, so a CUDA graph can hold it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from mma_sim.training.images import IGNORED
from mma_sim.training.recipes import Recipe


def class_weights(class_pixels: Sequence[int], offset: float) -> Tensor:
    """1 / ln(offset + the class's share of the labelled pixels), or ones for an offset of 0."""
    shares = torch.tensor(class_pixels, dtype=torch.float64) / sum(class_pixels)
    return (1 / torch.log(offset + shares) if offset else torch.ones_like(shares)).float()


class SegmentationLoss(nn.Module):
    """The weighted mean of -ln p over the labelled pixels; with OHEM, over the hard ones only.

    A pixel is hard if p, the probability of its true class, is at most the threshold. The threshold rises where
    that is needed to keep the recipe's least number of pixels.

    A teacher adds the cross-entropy against its softened scores, over all pixels, since it needs no labels.
    """

    weights: Tensor

    def __init__(self, recipe: Recipe, class_pixels: Sequence[int], processes: int = 1) -> None:
        super().__init__()
        self.recipe = recipe
        self.min_pixels = recipe.ohem_min_pixels // processes
        weights = class_weights(class_pixels, recipe.class_weight_offset)
        self.register_buffer("weights", functional.pad(weights, (0, IGNORED + 1 - len(weights))))

    def forward(self, scores: Tensor, labels: Tensor, teacher_scores: Tensor | None = None) -> Tensor:
        labels = labels.long()
        losses = functional.cross_entropy(scores.float(), labels, ignore_index=IGNORED, reduction="none")
        weights = self.weights[labels]
        if self.recipe.ohem_threshold:
            weights = weights * self._is_hard(losses.detach())
        loss = (weights * losses).sum() / weights.sum().clamp(min=1e-6)
        if teacher_scores is None:
            return loss
        temperature = self.recipe.teacher_temperature
        targets = (teacher_scores.float() / temperature).softmax(1)
        return loss + self.recipe.teacher_weight * functional.cross_entropy(scores.float() / temperature, targets)

    def _is_hard(self, losses: Tensor) -> Tensor:
        pixels = losses.numel()
        kept = min(pixels, max(1, self.min_pixels, int(self.recipe.ohem_min_share * pixels)))
        least_kept_loss = losses.flatten().topk(kept, sorted=False).values.min()
        return losses >= least_kept_loss.clamp(max=-math.log(self.recipe.ohem_threshold))
