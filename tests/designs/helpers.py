import numpy as np
import onnxruntime
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from mma_sim.designs import build_design

SMALL_MMANET = {"level2_modules": 1, "level3_modules": 2, "level4_modules": 2}
SMALL_LMFFNET = {"m": 1, "n": 2, "deep_blocks": (1, 1)}


def meta_design(name, **options):
    with torch.device("meta"):
        return build_design(name, options).eval()


def parameter_count(module):
    return sum(weight.numel() for weight in module.parameters())


def mac_count(module):
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        module(torch.empty(1, 3, 480, 640, device="meta"))
    return counter.get_total_flops() // 2


def convolutions(module):
    return [layer for layer in module.modules() if isinstance(layer, nn.Conv2d)]


def run_onnx(model, image):
    """The output of an ONNX file's path or bytes."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, settings).run(None, {"image": image.numpy()})[0]


def assert_same_output(model, module, image):
    with torch.no_grad():
        expected = module.eval()(image).numpy()
    np.testing.assert_allclose(run_onnx(model, image), expected, atol=1e-4 * np.abs(expected).max(), strict=True)
