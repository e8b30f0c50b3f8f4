"""One optimisation step, eager or replayed from a CUDA graph.

Launching a small network's thousands of kernels takes longer than running them. A CUDA graph launches them all at
once: the augmentation, the teacher, the forward and backward passes, and the optimiser.
"""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from random import Random
from typing import Any

import torch
from torch import Tensor, nn

from mma_sim.graphs.capture.user_code import describe_error
from mma_sim.parsing import Size
from mma_sim.training.augmentation import augmented, draw_changes
from mma_sim.training.batches import TrainingBatch
from mma_sim.training.failures import running_network
from mma_sim.training.images import IMAGENET, Normalization, normalized
from mma_sim.training.losses import SegmentationLoss
from mma_sim.training.recipes import Acceleration, Recipe
from mma_sim.training.teachers import Teacher

_LOG = logging.getLogger(__name__)
_WARMUP_PASSES = 2

# Takes a function that reads and writes fixed tensors, and returns a function that repeats its work.
Recorder = Callable[[Callable[[], None]], Callable[[], None]]


def build_optimizer(module: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    """Fused, with its learning rate in a tensor beside the weights, which a replayed step reads afresh."""
    weights = list(module.parameters())
    device, decay = weights[0].device, recipe.weight_decay
    rate = torch.tensor(recipe.learning_rate, device=device)
    fused = all(map(_suits_fused_kernels, weights))
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(weights, rate, momentum=recipe.momentum, weight_decay=decay, fused=fused)
    adam = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    on_gpu = device.type == "cuda"
    return adam(weights, rate, betas=(recipe.momentum, 0.999), weight_decay=decay, fused=fused, capturable=on_gpu)


def restore_optimizer(optimizer: torch.optim.Optimizer, stored: Mapping[str, Any]) -> None:
    """Take the stored moments, but keep the optimiser's settings: those stored may be for another device."""
    settings = [dict(group) for group in optimizer.param_groups]
    optimizer.load_state_dict(optimizer.state_dict() | {"state": stored["state"]})
    for group, kept in zip(optimizer.param_groups, settings, strict=True):
        group.update(kept)
    for weight, moments in optimizer.state.items():
        for name, moment in moments.items():
            if moment is not None and moment.shape == weight.shape and name != "step":
                moments[name] = torch.empty_like(weight).copy_(moment)  # fused kernels need the weight's layout


def _suits_fused_kernels(weight: Tensor) -> bool:
    """They walk a weight and its moments as flat memory."""
    is_flat = weight.is_contiguous() or weight.is_contiguous(memory_format=torch.channels_last)
    return not weight.requires_grad or (is_flat and weight.is_floating_point())


def record_cuda_graph(work: Callable[[], None]) -> Callable[[], None]:
    """As PyTorch's notes on CUDA graphs prescribe: warm up on a side stream, then capture.

    A capture that fails restores neither the current stream nor the random generator, so this does both.
    """
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    before_capture = generator.clone_state()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            for _ in range(_WARMUP_PASSES):
                work()
            with _waits_refused():
                work()
            # thread_local: a loader's thread may pin memory meanwhile.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                work()
    except Exception:
        generator.graphsafe_set_state(before_capture)
        raise
    finally:
        torch.cuda.current_stream().wait_stream(stream)
    return graph.replay


@contextmanager
def _waits_refused() -> Iterator[None]:
    """Raise an error on any wait for the GPU, such as .item(). During a capture it would be harder to recover from."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the feature is a prototype
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)


class TrainingStep:
    """Updates `module` from a batch of `count` images of `size`. The batch and the loss stay in fixed tensors."""

    def __init__(
        self,
        module: nn.Module,
        criterion: SegmentationLoss,
        optimizer: torch.optim.Optimizer,
        count: int,
        size: Size,
        acceleration: Acceleration,
        recorder: Recorder | None = None,
        *,
        normalization: Normalization = IMAGENET,
        teacher: Teacher | None = None,
    ) -> None:
        self.normalization, self.teacher, self.recipe = normalization, teacher, criterion.recipe
        self.module, self.criterion, self.optimizer = module, criterion, optimizer
        self.device = next(module.parameters()).device
        has_bf16 = self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.bf16 = has_bf16 if acceleration.precision == "auto" else acceleration.precision == "bf16"
        self.batch = TrainingBatch(
            torch.zeros(count, 3, size.height, size.width, dtype=torch.uint8, device=self.device),
            torch.zeros(count, size.height, size.width, dtype=torch.uint8, device=self.device),
            draw_changes(self.recipe, size, Random(0)).repeat(count, 1).to(self.device),
        )
        self.loss = torch.zeros((), device=self.device)
        self.loss_of = torch.compile(self._loss_of, dynamic=False) if acceleration.compile else self._loss_of
        self.run = self._recorded(recorder) if recorder else self._step

    def __call__(self, batch: TrainingBatch, learning_rate: float) -> Tensor:
        """The batch's loss, in a tensor that the next call overwrites."""
        for fixed, given in zip(self.batch, batch, strict=True):
            fixed.copy_(given, non_blocking=True)
        self.optimizer.param_groups[0]["lr"].fill_(learning_rate)
        with running_network("failed in a training step"):  # such as batch norm on one 1x1 feature map
            self.run()
        return self.loss

    def _loss_of(self, images: Tensor, labels: Tensor) -> Tensor:
        inputs = normalized(images, self.normalization)
        # A CUDA graph cannot hold autocast's cache of weights.
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False) if self.bf16 else nullcontext():
            teacher_scores = self.teacher.scores(images) if self.teacher else None
            scores = self.module(inputs)
        return self.criterion(scores, labels, teacher_scores)

    def _step(self) -> None:
        # Captured with no gradients in place, the backward pass allocates its own, and each replay overwrites them.
        self.optimizer.zero_grad(set_to_none=True)
        loss = self.loss_of(*augmented(*self.batch, self.recipe))
        loss.backward()
        self.optimizer.step()
        self.loss.copy_(loss.detach())

    def _recorded(self, recorder: Recorder) -> Callable[[], None]:
        """The step's replay, or the step itself if recording fails."""
        with self._undone():
            try:
                return recorder(self._step)
            except Exception as error:
                _LOG.warning("Going on as with --no-cuda-graph, since the capture failed: %s", describe_error(error))
                return self._step

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """Steps taken inside leave no trace. Values go back in place, since a graph holds the tensors' addresses.

        Moments that those steps create become zero, from which every optimiser here goes on as from none.
        """
        saved = {id(tensor): tensor.detach().clone() for tensor in self._state()}
        yield
        with torch.no_grad():
            for tensor in self._state():
                tensor.copy_(saved.get(id(tensor), torch.zeros(())))

    def _state(self) -> list[Tensor]:
        moments = [tensor for state in self.optimizer.state.values() for tensor in state.values() if tensor is not None]
        return [*self.module.parameters(), *self.module.buffers(), *moments]
