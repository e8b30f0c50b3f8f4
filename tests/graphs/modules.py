"""Small modules for the tests of capture."""

from torch import nn

from mma_sim.graphs.capture import capture_module

SHAPE = (1, 8, 12, 18)


class Lambda(nn.Module):
    """Calls `function` with the input and with `parts`, its submodules."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def capture(module, shape=SHAPE):
    return capture_module(module, {"": shape}, "net")


def ops(graph):
    return " ".join(node.op for node in graph.nodes)
