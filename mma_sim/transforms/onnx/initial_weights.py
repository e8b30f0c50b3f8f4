"""Initial weights for the convolutions that a redesign adds, derived from those that it removes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import prod

import numpy as np

from mma_sim.graphs.graph import Node, Shape, Tensor
from mma_sim.transforms.edits.edit import Array, ConstantValues, Edit

ConvWeights = tuple[Array, Array]  # a convolution's weights and biases


def with_initial_weights(edit: Edit) -> Edit:
    """`edit` with a bias for each new convolution that has to be trained, and recipes for both its constants."""
    new = [node for node in edit.added if node.op == "Conv" and node.inputs[1].name not in edit.recipes]
    new = [node for node in new if not any(node.inputs[1] in old.inputs for old in edit.removed)]
    layers = cache(lambda values: _layers(edit.removed, new, values))
    recipes, biased = dict(edit.recipes), {}
    for index, node in enumerate(new):
        source, weights = node.inputs
        bias = Tensor(f"{weights.name}_bias", weights.shape[:1], weights.dtype, constant=True)
        for part, tensor in enumerate((weights, bias)):
            recipes[tensor.name] = lambda values, index=index, part=part: layers(values)[index][part]  # type: ignore[misc]
        biased[node.name] = replace(node, inputs=(source, weights, bias))
    return replace(edit, added=tuple(biased.get(node.name, node) for node in edit.added), recipes=recipes)


def _layers(removed: Sequence[Node], new: Sequence[Node], values: ConstantValues) -> list[ConvWeights]:
    old = [node for node in removed if node.op == "Conv" and node.inputs[1].constant]
    shapes = [node.inputs[1].shape for node in new]
    if (len(old), len(new)) == (1, 2):
        return _separated(*_layer_of(old[0], values))
    if (len(old), len(new)) == (2, 1):
        between = removed[removed.index(old[0]) + 1 : removed.index(old[1])]
        weights, biases = _composed(old[0], between, old[1], values)
        return [(_in_groups(weights, new[0].attributes["group"]), biases)]
    if (len(old), len(new)) == (1, 1) and old[0].inputs[1].shape[:2] == shapes[0][:2]:
        weights, biases = _layer_of(old[0], values)
        return [(_with_taps_binned(weights, shapes[0]), biases)]
    random = np.random.default_rng(0)
    return [(random.normal(0, (2 / prod(shape[1:])) ** 0.5, shape), np.zeros(shape[0])) for shape in shapes]


def _layer_of(conv: Node, values: ConstantValues) -> ConvWeights:
    weights = values(conv, 1)
    return weights, values(conv, 2) if len(conv.inputs) > 2 else np.zeros(len(weights))


def _separated(weights: Array, biases: Array) -> list[ConvWeights]:
    """The nearest DSC in least squares: for each input channel, the first singular vectors of its filters."""
    filters = weights.reshape(*weights.shape[:2], -1).swapaxes(0, 1)  # input channel, output channel, tap
    kernels = np.linalg.svd(np.nan_to_num(filters), full_matrices=False).Vh[:, 0]
    return [(kernels, np.zeros(len(kernels))), (np.einsum("iot,it->oi", filters, kernels), biases)]


def _composed(first: Node, between: Sequence[Node], second: Node, values: ConstantValues) -> ConvWeights:
    """One convolution equal to the two, ignoring any activation between them. On each axis, one kernel has size 1."""
    (weights, biases), (later_weights, later_biases) = _layer_of(first, values), _layer_of(second, values)
    for norm in (node for node in between if node.op == "BatchNormalization"):
        gain, shift, mean, variance = (values(norm, index) for index in range(1, 5))
        scale = gain / np.sqrt(variance + norm.attributes.get("epsilon", 1e-5))
        weights, biases = weights * scale[:, None, None, None], (biases - mean) * scale + shift
    one, other = _dense(weights, first.attributes["group"]), _dense(later_weights, second.attributes["group"])
    product = other.transpose(2, 3, 0, 1) @ one.transpose(2, 3, 0, 1)
    return product.transpose(2, 3, 0, 1), other.sum((2, 3)) @ biases + later_biases


def _dense(weights: Array, groups: int) -> Array:
    blocks = weights.reshape(groups, -1, 1, *weights.shape[1:]) * np.eye(groups).reshape(groups, 1, groups, 1, 1, 1)
    return np.asarray(blocks.reshape(len(weights), -1, *weights.shape[2:]))


def _in_groups(dense: Array, groups: int) -> Array:
    blocks = dense.reshape(groups, len(dense) // groups, groups, -1, *dense.shape[2:])
    return np.asarray(blocks[range(groups), :, range(groups)])


def _with_taps_binned(weights: Array, shape: Shape) -> Array:
    """Each old tap is added to the nearest new one, so that a flat input gives what it did."""
    for axis in (2, 3):
        bins = (2 * np.arange(weights.shape[axis]) + 1) * shape[axis] // (2 * weights.shape[axis])
        weights = np.moveaxis(np.moveaxis(weights, axis, -1) @ np.eye(shape[axis])[bins], -1, axis)
    return weights
