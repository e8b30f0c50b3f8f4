"""One optimisation step, eager or replayed from a CUDA graph.

Launching a small network's thousands of kernels takes longer than running them. A CUDA graph launches the forward
and backward passes at once. The optimiser stays outside it, so that its state and learning rate are ordinary.
"""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn

from mma_sim.graphs.capture.user_code import describe_error
from mma_sim.training.failures import running_network
from mma_sim.training.images import IMAGENET, Normalization, normalized
from mma_sim.training.recipes import Acceleration, Recipe
from mma_sim.training.teachers import Teacher

_LOG = logging.getLogger(__name__)
_WARMUP_PASSES = 2

# Takes a function that reads and writes fixed tensors, and returns a function that repeats its work.
Recorder = Callable[[Callable[[], None]], Callable[[], None]]


def build_optimizer(module: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    rate, decay = recipe.learning_rate, recipe.weight_decay
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(module.parameters(), rate, momentum=recipe.momentum, weight_decay=decay, foreach=True)
    adam = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return adam(module.parameters(), rate, betas=(recipe.momentum, 0.999), weight_decay=decay, foreach=True)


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
    """Make a wait for the GPU, such as .item(), an error. In a capture it would be harder to recover from."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the feature is a prototype
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)


class TrainingStep:
    """Updates `module` from a batch of bytes of `batch_shape`. The batch and the loss stay in fixed tensors."""

    def __init__(
        self,
        module: nn.Module,
        criterion: nn.Module,
        optimizer: torch.optim.Optimizer,
        batch_shape: tuple[int, int, int],
        acceleration: Acceleration,
        recorder: Recorder | None = None,
        *,
        normalization: Normalization = IMAGENET,
        teacher: Teacher | None = None,
    ) -> None:
        self.normalization, self.teacher = normalization, teacher
        self.module, self.criterion, self.optimizer = module, criterion, optimizer
        self.device = next(module.parameters()).device
        has_bf16 = self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.bf16 = has_bf16 if acceleration.precision == "auto" else acceleration.precision == "bf16"
        count, height, width = batch_shape
        self.images = torch.zeros(count, 3, height, width, dtype=torch.uint8, device=self.device)
        self.labels = torch.zeros(batch_shape, dtype=torch.uint8, device=self.device)
        self.loss = torch.zeros((), device=self.device)
        self.loss_of = torch.compile(self._loss_of, dynamic=False) if acceleration.compile else self._loss_of
        self.run_passes = self._recorded(recorder) if recorder else self._passes

    def __call__(self, images: Tensor, labels: Tensor, learning_rate: float) -> Tensor:
        """The batch's loss, in a tensor that the next call overwrites."""
        self.images.copy_(images, non_blocking=True)
        self.labels.copy_(labels, non_blocking=True)
        with running_network("failed in a training step"):  # such as batch norm on one 1x1 map
            self.run_passes()
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.optimizer.step()
        return self.loss

    def _loss_of(self, images: Tensor, labels: Tensor) -> Tensor:
        inputs = normalized(images, self.normalization)
        # A CUDA graph cannot hold autocast's cache of weights.
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False) if self.bf16 else nullcontext():
            teacher_scores = self.teacher.scores(images) if self.teacher else None
            scores = self.module(inputs)
        return self.criterion(scores, labels, teacher_scores)

    def _passes(self) -> None:
        # Captured with no gradients in place, the backward pass allocates its own, and each replay overwrites them.
        self.optimizer.zero_grad(set_to_none=True)
        loss = self.loss_of(self.images, self.labels)
        loss.backward()
        self.loss.copy_(loss.detach())

    def _recorded(self, recorder: Recorder) -> Callable[[], None]:
        """The passes' replay, or the passes if recording fails. Its blank batches leave no batch-norm statistics."""
        saved = [buffer.clone() for buffer in self.module.buffers()]
        try:
            passes = recorder(self._passes)
        except Exception as error:
            _LOG.warning("Going on as with --no-cuda-graph, since the capture failed: %s", describe_error(error))
            passes = self._passes
        for buffer, value in zip(self.module.buffers(), saved, strict=True):
            buffer.copy_(value)
        return passes
