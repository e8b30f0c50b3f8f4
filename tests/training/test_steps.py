"""The loss, the metrics, and as much of the GPU's step as runs without one."""

import math
from copy import deepcopy
from pathlib import Path
from random import Random

import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from mma_sim import Acceleration, load_recipe
from mma_sim.parsing import Size
from mma_sim.training.augmentation import draw_changes
from mma_sim.training.batches import TrainingBatch
from mma_sim.training.checkpoints import TrainedModel
from mma_sim.training.images import IMAGENET
from mma_sim.training.losses import SegmentationLoss, class_weights
from mma_sim.training.metrics import accuracy_from
from mma_sim.training.networks import WithHead, build_network
from mma_sim.training.recipes import OPTIMIZERS
from mma_sim.training.steps import TrainingStep, build_optimizer, record_cuda_graph, restore_optimizer
from mma_sim.training.teachers import Teacher

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SMALL_DESIGNS = {
    "lmffnet": {"m": 1, "n": 1},
    "mmanet": {"level2_modules": 1, "level3_modules": 1, "level4_modules": 1},
}


def test_class_weights_follow_the_papers_formula():
    assert class_weights([90, 10, 0], 1.1).tolist() == pytest.approx([1.4427, 5.4848, 10.4921], abs=1e-4)


def test_the_weighted_loss_is_torchs():
    torch.manual_seed(0)
    scores, labels = torch.randn(2, 3, 4, 4), torch.randint(3, (2, 4, 4))
    labels[0, 0] = 255
    expected = functional.cross_entropy(scores, labels, class_weights([5, 3, 1], 1.1), ignore_index=255)
    criterion = SegmentationLoss(load_recipe(), [5, 3, 1])
    assert criterion(scores, labels.byte()) == pytest.approx(float(expected))
    assert criterion(scores, torch.full_like(labels, 255)) == 0


@pytest.mark.parametrize(
    ("least", "kept"),
    [
        ({}, [0.2, 0.6]),
        ({"ohem_min_pixels": 3}, [0.2, 0.6, 0.8]),
        ({"ohem_min_share": 0.6}, [0.2, 0.6, 0.8]),
        ({"ohem_min_pixels": 100_000}, [0.2, 0.6, 0.8, 0.9]),
    ],
)
def test_ohem_keeps_the_hard_pixels(least, kept):
    truth = torch.tensor([0.9, 0.2, 0.8, 0.6, 0.01])
    scores, labels = torch.stack([truth, 1 - truth]).log()[None, :, None], torch.tensor([[[0, 0, 0, 0, 255]]])
    criterion = SegmentationLoss(load_recipe(class_weight_offset=0, ohem_threshold=0.7, **least), [1, 1])
    assert criterion(scores, labels) == pytest.approx(-sum(map(math.log, kept)) / len(kept))


def test_a_class_that_scores_zero_counts_and_an_absent_one_does_not():
    confusion = torch.tensor([[6, 0, 2, 0], [4, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]])
    accuracy = accuracy_from(confusion, ["found", "missed", "imagined", "absent"])
    found = accuracy.classes[0]
    assert (found.iou, found.precision, found.recall, found.f1) == pytest.approx((50, 60, 75, 200 / 3))
    assert [entry.iou for entry in accuracy.classes[1:]] == [0, 0, None]
    assert (accuracy.miou, accuracy.pixel_accuracy) == pytest.approx((50 / 3, 50))


def test_a_teacher_adds_four_times_the_cross_entropy_at_temperature_two():
    scores, teacher_scores = (torch.tensor([2 * math.log(odds), 0]).view(1, 2, 1, 1) for odds in (4, 3))
    criterion, ignored = SegmentationLoss(load_recipe(), [1, 1]), torch.full((1, 1, 1), 255)
    taught = -4 * (3 / 4 * math.log(4 / 5) + 1 / 4 * math.log(1 / 5))
    assert criterion(scores, ignored, teacher_scores) == pytest.approx(taught)
    assert criterion(scores, 0 * ignored, teacher_scores) == pytest.approx(taught - math.log(16 / 17))


def small_teacher(device):
    """It takes larger images than the steps' and gives smaller scores."""
    torch.manual_seed(1)
    module = WithHead(torch.nn.Conv2d(3, 3, 3, stride=4), "scores").to(device).eval()
    trained = TrainedModel(module, Size(48, 48), ("a", "b", "c"), "net.py:build", {}, Path("best.pt"), IMAGENET)
    return Teacher(trained, trained.size, "")


def step_and_batches(module, acceleration, recorder=None, device="cpu", optimizer="sgd"):
    """The recipe has OHEM and every augmentation, and there is a teacher."""
    recipe, size = load_recipe("mmanet", optimizer=optimizer, paste=0.5), Size(32, 32)
    module = deepcopy(module).to(device, memory_format=torch.channels_last)
    criterion, optimizer = SegmentationLoss(recipe, [1, 1, 1]).to(device), build_optimizer(module, recipe)
    step = TrainingStep(module, criterion, optimizer, 2, size, acceleration, recorder, teacher=small_teacher(device))
    torch.manual_seed(0)
    random = Random(0)
    return step, [
        TrainingBatch(
            torch.randint(256, (2, 3, 32, 32)).byte(),
            torch.randint(3, (2, 32, 32)).byte(),
            torch.stack([draw_changes(recipe, size, random) for _ in range(2)]),
        )
        for _ in range(3)
    ]


def weights_after_steps(*arguments, rates=(0.02, 0.01, 0.005), **keywords):
    """Also the losses."""
    step, batches = step_and_batches(*arguments, **keywords)
    losses = [step(batch, rate).clone() for batch, rate in zip(batches, rates, strict=True)]
    return step.module.state_dict(), torch.stack(losses)


class ValueReads(TorchDispatchMode):
    """Collects the operators that make the host wait for a tensor's values."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator == torch.ops.aten.index.Tensor:
            reads = any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
        else:
            reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags)
        if reads:
            self.found.append(operator)
        return operator(*args, **kwargs or {})


@pytest.fixture(scope="module", params=SMALL_DESIGNS)
def design(request):
    torch.manual_seed(0)
    return build_network(request.param, {"classes": 3, **SMALL_DESIGNS[request.param]}, "resize")


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_recording_a_step_leaves_no_trace_in_the_result(design, optimizer):
    def rehearse(work):
        work()
        work()
        return work

    eager, recorded = (
        weights_after_steps(design, Acceleration(), recorder, optimizer=optimizer) for recorder in (None, rehearse)
    )
    torch.testing.assert_close(recorded, eager, rtol=0, atol=0)


def test_a_failed_capture_costs_only_speed(design, caplog):
    def fail(work):
        work()
        raise RuntimeError("operation not permitted when stream is capturing")

    eager, after_failure = (weights_after_steps(design, Acceleration(), recorder) for recorder in (None, fail))
    torch.testing.assert_close(after_failure, eager, rtol=0, atol=0)
    assert "operation not permitted" in caplog.text


def test_a_users_module_is_replayed_only_on_request():
    replays = [Acceleration(cuda_graph=asked).replays(is_built_in=False) for asked in (None, True)]
    assert replays == [False, True]
    assert [Acceleration(cuda_graph=asked).replays(is_built_in=True) for asked in (None, False)] == [True, False]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_step_never_reads_a_tensors_values(design, optimizer):
    """A CUDA graph cannot hold .item() or a boolean mask."""
    step, batches = step_and_batches(design, Acceleration(), optimizer=optimizer)
    with ValueReads() as reads:
        loss = step(batches[0], 0.01)
        assert reads.found == []
        loss.item()
    assert len(reads.found) == 1


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_moments_stored_in_another_memory_layout_give_the_same_steps(design, optimizer):
    (first, batches), (second, _) = (step_and_batches(design, Acceleration(), optimizer=optimizer) for _ in range(2))
    first(batches[0], 0.01)
    second.module.load_state_dict(first.module.state_dict())
    moments = {
        index: {name: moment.clone(memory_format=torch.contiguous_format) for name, moment in state.items()}
        for index, state in first.optimizer.state_dict()["state"].items()
    }
    restore_optimizer(second.optimizer, {"state": moments})
    for step in (first, second):
        step(batches[1], 0.01)
    torch.testing.assert_close(second.module.state_dict(), first.module.state_dict(), rtol=0, atol=0)


def test_bf16_changes_the_loss_a_little_and_keeps_float_weights(design):
    (weights, mixed), (_, exact) = (weights_after_steps(design, Acceleration(name)) for name in ("bf16", "fp32"))
    assert not torch.equal(mixed, exact)
    torch.testing.assert_close(mixed, exact, rtol=0.05, atol=0)
    assert {tensor.dtype for tensor in weights.values()} == {torch.float32, torch.int64}


@needs_gpu
@pytest.mark.parametrize(("optimizer", "rates"), [("sgd", (0.02, 0.01, 0.005)), ("adamw", (2e-3, 1e-3, 5e-4))])
def test_a_cuda_graph_trains_as_eager_steps_do(design, optimizer, rates, caplog):
    eager, replayed = (
        weights_after_steps(design, Acceleration("fp32"), recorder, "cuda", optimizer, rates=rates)
        for recorder in (None, record_cuda_graph)
    )
    torch.testing.assert_close(replayed, eager, rtol=0.02, atol=0.01)
    assert "capture failed" not in caplog.text


@needs_gpu
def test_a_gpu_gives_the_cpus_gradients(design):
    def gradients(device):
        module = deepcopy(design).to(device, torch.float64, memory_format=torch.channels_last)
        module(images.to(device, memory_format=torch.channels_last)).square().mean().backward()
        return {name: parameter.grad.cpu() for name, parameter in module.named_parameters()}

    torch.manual_seed(0)
    images = torch.randn(2, 3, 64, 64, dtype=torch.float64)
    torch.testing.assert_close(gradients("cuda"), gradients("cpu"), rtol=1e-5, atol=1e-7)


@needs_gpu
def test_a_module_that_cannot_be_captured_still_trains(caplog):
    # Without a momentum, batch norm reads its count of batches.
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1), torch.nn.BatchNorm2d(3, momentum=None), torch.nn.Dropout())
    eager, after_failure = (
        weights_after_steps(module, Acceleration("fp32"), recorder, "cuda") for recorder in (None, record_cuda_graph)
    )
    torch.testing.assert_close(after_failure, eager, rtol=0.02, atol=0.01)
    assert "capture failed" in caplog.text
