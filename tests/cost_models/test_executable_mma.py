"""A small MMA that runs the dense tiling, tick by tick, on int8 data."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import correlate

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.passes import compile_graph
from mma_sim.cost_models.conv_forms import conv_node
from mma_sim.cost_models.estimating import estimate_plan
from mma_sim.graphs.graph import Graph, Tensor
from mma_sim.targets import load_target
from tests.cost_models.building import own_layers


class Mma:
    """In one cycle, a row loads into the back panel while a vector is multiplied by the front one."""

    def __init__(self, side):
        self.side = side
        self.front, self.back = np.zeros((2, side, side), np.int8)
        self.cycles = 0

    def run(self, jobs):
        """Each job is (panel rows, weight vectors, accumulators). Jobs repeat, as they do from tile to tile."""
        self.step(jobs[0][0], [], None)
        self.cycles = 0  # the first load has nothing to hide behind, and belongs to the kernel call's own cost
        for (_, vectors, accumulators), (next_rows, _, _) in zip(jobs, jobs[1:] + jobs[:1], strict=True):
            self.step(next_rows, vectors, accumulators)

    def step(self, rows, vectors, accumulators):
        self.back[:] = 0
        loaded = multiplied = 0
        while loaded < len(rows) or multiplied < len(vectors):
            if loaded < len(rows):
                self.back[loaded] = rows[loaded]
                loaded += 1
            if multiplied < len(vectors):
                accumulators[multiplied] += vectors[multiplied].astype(np.int32) @ self.front.astype(np.int32)
                multiplied += 1
            self.cycles += 1
        self.front, self.back = self.back, self.front


def convolve_on_mma(mma, image, weights, bias, stride, dilation):
    side = mma.side
    channels, height, width = image.shape
    outputs, _, kernel_height, kernel_width = weights.shape
    pad_y, pad_x = (kernel_height - 1) * dilation // 2, (kernel_width - 1) * dilation // 2
    # Rows lie end to end, and the padding between two rows serves both.
    pitch = width + pad_x
    memory = np.pad(image, ((0, 0), (pad_y, pad_y), (pad_x, 0))).reshape(channels, -1)
    taps = [(y * pitch + x) * dilation for y in range(kernel_height) for x in range(kernel_width)]
    # Output rows get the same padding. The lanes that fall in it work on whatever is there, and are dropped.
    out_height, out_width = -(-height // stride), -(-width // stride)
    y, x = np.divmod(np.arange(out_height * (out_width + pad_x) - pad_x), out_width + pad_x)
    corners = (y * pitch + x) * stride
    blocks = np.pad(corners, (0, -len(corners) % side)).reshape(-1, side)
    memory = np.pad(memory, ((0, 0), (0, stride * pitch)))
    matrix = np.column_stack([weights.reshape(outputs, -1), bias])
    depth = matrix.shape[1]
    matrix = np.pad(matrix, ((0, 0), (0, -depth % side)))
    sums = np.zeros((len(blocks), outputs, side), np.int32)
    jobs = []
    for block, lanes in enumerate(blocks):
        rows = [plane[lanes + tap] for plane in memory for tap in taps] + [np.ones(side)]
        if depth > side:
            rows += [np.zeros(side)] * (-depth % side)
        for first in range(0, outputs, side):
            for top in range(0, depth, side):
                vectors = matrix[first : first + side, top : top + side]
                jobs.append((rows[top : top + side], vectors, sums[block, first : first + side]))
    mma.run(jobs)
    flat = sums.transpose(1, 0, 2).reshape(outputs, -1)
    return flat[:, : len(corners)][:, x < out_width].reshape(outputs, out_height, out_width)


def reference_convolution(image, weights, bias, stride, dilation):
    spans = [(side - 1) * dilation + 1 for side in weights.shape[2:]]
    spread = np.zeros((*weights.shape[:2], *spans), np.int64)
    spread[..., ::dilation, ::dilation] = weights
    padded = np.pad(image.astype(np.int64), [(0, 0), *[(span // 2, span // 2) for span in spans]])
    planes = [correlate(padded, kernel, "valid", "direct")[0] for kernel in spread]
    return (np.array(planes) + bias[:, None, None])[:, ::stride, ::stride]


@pytest.mark.parametrize(
    ("side", "channels", "outputs", "height", "width", "kernel", "stride", "dilation"),
    [
        (64, 64, 64, 6, 20, (3, 3), 1, 1),
        (64, 64, 64, 5, 13, (1, 1), 1, 1),
        (64, 3, 16, 8, 140, (3, 3), 2, 1),
        (64, 16, 96, 4, 30, (1, 1), 1, 1),
        (8, 3, 2, 7, 9, (1, 1), 1, 1),
        (8, 7, 9, 7, 9, (1, 1), 1, 1),
        (8, 5, 11, 7, 9, (3, 3), 1, 2),
        (8, 4, 3, 9, 19, (5, 5), 2, 1),
        (8, 6, 8, 5, 8, (3, 1), 1, 1),
        (8, 2, 17, 5, 8, (1, 3), 1, 3),
    ],
)
def test_the_tiling_convolves_and_takes_the_predicted_steps(
    side, channels, outputs, height, width, kernel, stride, dilation
):
    random = np.random.default_rng(0)
    image = random.integers(-128, 128, (channels, height, width), np.int8)
    weights = random.integers(-128, 128, (outputs, channels, *kernel), np.int8)
    bias = random.integers(-128, 128, outputs, np.int8)
    mma = Mma(side)

    result = convolve_on_mma(mma, image, weights, bias, stride, dilation)

    source = Tensor("x", (1, *image.shape))
    node = conv_node("conv", source, outputs, kernel, (stride, stride), dilation)
    target = replace(load_target("tda4vm"), mma_side=side)
    plan = compile_graph(Graph("conv", (source,), node.outputs, (node,)), Deployment(target), all_on_c7x=True)
    (layer,) = own_layers(estimate_plan(plan))
    np.testing.assert_array_equal(result, reference_convolution(image, weights, bias, stride, dilation))
    assert mma.cycles == layer.work.compute["mma_step"]
