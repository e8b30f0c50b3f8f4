"""Gives well-known networks 60% of their latency, and checks what `mma_sim.adapt` makes of each.

python benchmarks/adapt_models.py [NAME ...] prints a row for each network. It needs the [train] and [bench] extras.
A NAME may also be a built-in design or timm:NAME. The weights are random, so this says nothing of accuracy.
YOLOv8n needs Ultralytics, which no extra installs; without it, that row is left out.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime
import torch
import torchvision
from torch import nn

import mma_sim
from mma_sim.graphs.capture.calls import values_in
from mma_sim.models import load_module
from mma_sim.transforms.edits.matches import fallback_count

SHARE = 0.6
CLASSES = 19


def from_smp(architecture: str) -> nn.Module:
    import segmentation_models_pytorch

    return segmentation_models_pytorch.create_model(architecture, "resnet18", encoder_weights=None, classes=CLASSES)


def from_torchvision(name: str) -> nn.Module:
    return torchvision.models.get_model(name, weights_backbone=None, num_classes=CLASSES)


def from_ultralytics(name: str) -> nn.Module:
    import ultralytics

    return ultralytics.YOLO(f"{name}.yaml").model


NETWORKS: dict[str, tuple[Callable[[], nn.Module], tuple[int, int]]] = {
    "U-Net, ResNet-18": (lambda: from_smp("unet"), (640, 480)),
    "DeepLabV3+, ResNet-18": (lambda: from_smp("deeplabv3plus"), (640, 480)),
    "LR-ASPP": (lambda: from_torchvision("lraspp_mobilenet_v3_large"), (1024, 512)),
    "DeepLabV3-MobileNetV3": (lambda: from_torchvision("deeplabv3_mobilenet_v3_large"), (1024, 512)),
    "EfficientNet-B0": (torchvision.models.efficientnet_b0, (224, 224)),
    "YOLOv8n": (lambda: from_ultralytics("yolov8n"), (640, 640)),
}


def trains(module: nn.Module, shape: tuple[int, ...]) -> bool:
    """Whether one step on a batch of two gives every weight a gradient and keeps them all finite."""
    optimizer = torch.optim.SGD(module.train().parameters(), lr=1e-3)
    outputs = values_in(torch.Tensor, module(random_input(module, (2, *shape[1:]))))
    sum(output.square().mean() for output in outputs).backward()
    optimizer.step()
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    return all(weight.grad is not None and weight.isfinite().all() for weight in weights)


def exported(module: nn.Module, shape: tuple[int, ...]) -> mma_sim.Estimate:
    """The estimate of its ONNX file, which must give the module's output."""
    image = random_input(module, shape)
    with TemporaryDirectory() as folder, torch.no_grad():
        path = mma_sim.export(module, Path(folder) / "model.onnx", shape)
        result = torch.from_numpy(onnxruntime.InferenceSession(path).run(None, {"image": image.numpy()})[0]).float()
        expected = values_in(torch.Tensor, module.eval()(image))[0].float()
        if (result - expected).norm() > 1e-2 * expected.norm():
            raise SystemExit("the export differs from the module")
        return mma_sim.estimate(path)


def random_input(module: nn.Module, shape: tuple[int, ...]) -> torch.Tensor:
    return (torch.rand(shape) * 4).to(getattr(module, "input_dtype", torch.float32))


def row(name: str) -> str:
    torch.manual_seed(0)
    if name in NETWORKS:
        module, (width, height) = NETWORKS[name][0](), NETWORKS[name][1]
    else:
        source = load_module(name, {}, weights=False)
        module, (width, height) = source.module, source.size
    before = mma_sim.estimate(module, (1, 3, height, width))
    budget, started = mma_sim.Budget(max_latency_ms=SHARE * before.call_time_us / 1e3), time.process_time()
    result = mma_sim.adapt_with_report(module, (1, 3, height, width), budget=budget)
    seconds, shape = time.process_time() - started, result.after.graph.inputs[0].shape
    file = exported(result.module, shape)
    times_ms = [each.call_time_us / 1e3 for each in (before, result.choice.estimate, result.after, file)]
    cells = [
        f"{name}, {width}x{height}",
        *(f"{time_ms:.2f}" for time_ms in times_ms),
        "yes" if result.meets_budget else "NO",
        f"{fallback_count(before)} to {max(fallback_count(result.after), fallback_count(file))}",
        "yes" if trains(result.module, shape) else "NO",
        f"{seconds:.0f}",
        ", ".join(
            f"{count} `{key}`" for key, count in Counter(step.change for step in result.plan.steps).most_common()
        ),
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print("| Network | Before | Plan | Module | ONNX | Meets it | Fallbacks | Trains | CPU s | Changes |")
    print("|---|--:|--:|--:|--:|---|---|---|--:|---|")
    for network in sys.argv[1:] or [name for name in NETWORKS if name != "YOLOv8n" or find_spec("ultralytics")]:
        print(row(network), flush=True)
