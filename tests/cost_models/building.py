"""Estimates of small ONNX models built in a test."""

from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.graphs.onnx_reader import graph_from_proto
from mma_sim.targets import load_target
from tests.onnx_builder import OnnxBuilder


def estimate_of(net, *outputs, target="tda4vm", **options):
    return estimate_graph(graph_from_proto(net.model(*outputs), "net"), Deployment(load_target(target), **options))


def started(*shape):
    net = OnnxBuilder()
    return net, net.input(shape)


def own_layers(estimate):
    """Without the conversions that TIDL adds."""
    return [layer for layer in estimate.layers if layer.kind != "convert"]
