"""The arithmetic on weights. It runs only when a file is written, so numpy loads in each function.

Weights are (outputs, inputs of a group, height, width), as in ONNX.
"""

from collections.abc import Sequence

from mma_sim.transforms.edits.edit import Array


def one_hot(order: Sequence[int], channels: int, block: int) -> Array:
    """Weights whose output i is value `order[i]` of a channels x block x block patch."""
    import numpy as np

    return np.eye(len(order))[list(order)].reshape(len(order), channels, block, block)


def filled(shape: Sequence[int], value: float) -> Array:
    import numpy as np

    return np.full(shape, value)


def stacked(arrays: Sequence[Array]) -> Array:
    import numpy as np

    return np.concatenate(arrays)


def block_diagonal(weights: Array, groups: int, new_groups: int) -> Array:
    """Merge neighbouring groups, with zeros between each one's outputs and the others' inputs."""
    import numpy as np

    per_group, (outputs, inputs, *kernel) = groups // new_groups, weights.shape
    blocks = weights.reshape(new_groups, per_group, outputs // groups, inputs, *kernel)
    result = np.zeros((*blocks.shape[:3], per_group, inputs, *kernel))
    for index in range(per_group):
        result[:, index, :, index] = blocks[:, index]
    return result.reshape(outputs, per_group * inputs, *kernel)


def placed(weights: Array, kernel: Sequence[int], rows: Sequence[int], columns: Sequence[int]) -> Array:
    """A larger kernel with the taps of `weights` at `rows` and `columns`, and zeros elsewhere."""
    import numpy as np

    result = np.zeros((*weights.shape[:2], *kernel))
    result[:, :, np.array(rows)[:, None], columns] = weights
    return result


def composed(
    first: Array, second: Array, groups: int, rows: Sequence[Sequence[int]], columns: Sequence[Sequence[int]]
) -> Array:
    """Two convolutions with the same groups as one. `rows[i]` is where the first's taps land for the second's tap i."""
    import numpy as np

    kernel = (rows[-1][-1] + 1, columns[-1][-1] + 1)
    result = np.zeros((len(second), first.shape[1], *kernel))
    inner = first.reshape(groups, len(first) // groups, -1)
    for y, x in np.ndindex(second.shape[2:]):
        product = second[:, :, y, x].reshape(groups, len(second) // groups, -1) @ inner
        result[:, :, np.array(rows[y])[:, None], columns[x]] += product.reshape(len(second), *first.shape[1:])
    return result


def response_to_bias(
    weights: Array, groups: int, bias: Array, rows: Sequence[Sequence[bool]], columns: Sequence[Sequence[bool]]
) -> Array:
    """A convolution's output if each input channel is constant. `rows[y]` says which taps of row y are not padding."""
    import numpy as np

    grouped = weights.reshape(groups, -1, *weights.shape[1:])
    taps = np.einsum("goiab,gi->goab", grouped, bias.reshape(groups, -1)).reshape(-1, *weights.shape[2:])
    return np.array(rows, float) @ taps @ np.array(columns, float).T


def pooling_matrix(rows: Sequence[Sequence[bool]], columns: Sequence[Sequence[bool]], factor: float) -> Array:
    """A pool as a matrix of input pixels by outputs. `rows[y]` says which input rows output row y covers."""
    import numpy as np

    return factor * np.kron(np.array(rows, float), np.array(columns, float)).T
