"""Which of a graph's inputs are real, and the shape of each."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from mma_sim.errors import InputError, unknown_name
from mma_sim.graphs.graph import Shape, shape_text
from mma_sim.graphs.onnx_reader.ordering import FileNode
from mma_sim.graphs.onnx_reader.protos import DeclaredShape, declared_shape
from mma_sim.graphs.onnx_reader.values import checked_shape
from mma_sim.parsing import Size

if TYPE_CHECKING:
    from onnx import ValueInfoProto

Declared = Mapping[str, DeclaredShape | None]

# The input positions at which an operator takes learnt parameters.
_WEIGHT_POSITIONS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "PRelu"), slice(1, 3)),
    **dict.fromkeys(("GroupNormalization", "InstanceNormalization", "LayerNormalization"), slice(1, 3)),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), slice(1, 4)),
    "BatchNormalization": slice(1, 5),
}
_PASSES_WEIGHTS = frozenset({"Cast", "DequantizeLinear", "Identity", "QuantizeLinear", "Transpose"})
_PARAMETER_NAME = re.compile(r"(^|[._])(weight|bias)$|^onnx::MatMul_\d\d|(cls|class)_token$|pos_embed(ding)?$")
_BATCH_SYMBOL = re.compile(r"batch|^(n|b|bs)$", re.IGNORECASE)
_IMAGE_CHANNELS = (1, 3, 4)


def declared_shapes(infos: Sequence["ValueInfoProto"]) -> Declared:
    for info in infos:
        if not info.type.HasField("tensor_type"):
            raise InputError(f"the input '{info.name}' is not a tensor; export the model with tensors as its inputs")
    return {info.name: declared_shape(info) for info in infos}


def weight_inputs(declared: Declared, stored: Iterable[str], file_nodes: Sequence[FileNode]) -> dict[str, Shape]:
    """The inputs that stand for weights, in a model exported without its parameters.

    Exporters list these after the real inputs. So once one input is plainly a weight, by its use or its name, the
    later ones are too, if they are named after a module or have no batch axis.
    """
    if len(declared) < 2:
        return {}
    used_as_weights: set[str] = set()
    for file_node in reversed(file_nodes):
        if file_node.op in _WEIGHT_POSITIONS:
            used_as_weights.update(file_node.inputs[_WEIGHT_POSITIONS[file_node.op]])
        elif file_node.op in _PASSES_WEIGHTS and file_node.outputs[0] in used_as_weights:
            used_as_weights.update(file_node.inputs)
    if not used_as_weights.isdisjoint(stored):
        used_as_weights.clear()  # the model has its weights, so an input used as a weight is a kernel made at run time
    weights: dict[str, Shape] = {}
    for index, (name, stated) in enumerate(declared.items()):
        shape = tuple(dim for dim in stated or () if isinstance(dim, int))
        plain = name in used_as_weights or (index and _PARAMETER_NAME.search(str(name)))
        likely = re.search(r"\.|::|^val_", str(name)) or len(shape) <= 1 or (len(shape) == 2 and shape[0] > 1)
        if shape == stated and (plain or (index > 1 and weights and likely)):
            weights[name] = checked_shape(shape, name)
    return weights if len(weights) < len(declared) else {}


def input_shapes(
    declared: Declared, given: Mapping[str, Shape], size: Size | None, file_nodes: Sequence[FileNode]
) -> tuple[dict[str, Shape], dict[str, int]]:
    """The shape of each input, and the size that each named dimension took."""
    asked: dict[str, DeclaredShape] = {**_by_name(given, declared)}
    if size:
        asked = {**_image_shapes(declared, size, file_nodes), **asked}
    symbols: dict[str, int] = {}
    for name, shape in asked.items():
        stated = declared[name]
        if stated is not None and len(stated) != len(shape):
            raise InputError(
                f"the input '{name}' has {len(stated)} axes ({shape_text(stated)}), "
                f"but the shape given has {len(shape)} ({shape_text(shape)})"
            )
        for symbol, dim in zip(stated or (), shape, strict=False):
            if isinstance(symbol, str) and symbol != "?" and isinstance(dim, int):
                symbols.setdefault(symbol, dim)
    named = len(declared) > 1
    return {name: _settled(name, asked.get(name, stated), symbols, named) for name, stated in declared.items()}, symbols


def differs(stated: DeclaredShape | None, shape: Shape) -> bool:
    """Whether `shape` changes a dimension that the file fixes."""
    return any(isinstance(old, int) and old != new for old, new in zip(stated or (), shape, strict=False))


def _by_name(given: Mapping[str, Shape], declared: Declared) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {}
    for written, shape in given.items():
        name = written or next(iter(declared))
        if name not in declared:
            raise unknown_name("input", name, map(str, declared))
        if name in shapes:
            raise InputError(f"the shape of the input '{name}' is given twice")
        shapes[name] = tuple(shape)
    return shapes


def _image_shapes(declared: Declared, size: Size, file_nodes: Sequence[FileNode]) -> dict[str, DeclaredShape]:
    """The first image input at `size`, and any other that is declared just like it."""
    images = [(name, shape) for rank in (4, 3) for name, shape in declared.items() if shape and len(shape) == rank]
    images = [(name, shape) for name, shape in images if len(shape) == 4 or 3 in (shape[0], shape[-1])]
    if not images:
        raise InputError("no input is an image, so a size does not apply; give the whole shape with --input-shape")
    name, shape = images[0]
    if _channels_last(name, shape, file_nodes):
        resized = (*shape[:-3], size.height, size.width, shape[-1])
    else:
        resized = (*shape[:-2], size.height, size.width)
    return {other: resized for other, stated in images if stated == shape}


def _channels_last(name: str, shape: DeclaredShape, file_nodes: Sequence[FileNode]) -> bool:
    """Told by what first reads the image by axis, or else by which dimension looks like a count of colours."""
    reached = {name}
    for file_node in file_nodes:
        if reached.isdisjoint(file_node.inputs) or file_node.op == "Shape":
            continue
        if file_node.op == "Conv":
            return False
        if file_node.op == "Transpose" and any(
            attribute.ints[:] == [0, 3, 1, 2] for attribute in file_node.proto.attribute
        ):
            return True
        if file_node.op in ("Transpose", "Reshape", "Unsqueeze"):
            break
        reached.update(file_node.outputs)
    return shape[-1] in _IMAGE_CHANNELS and shape[-3] not in _IMAGE_CHANNELS


def _settled(name: str, stated: DeclaredShape | None, symbols: dict[str, int], named: bool) -> Shape:
    option = f"--input-shape {name}=" if named else "--input-shape "
    if stated is None:
        raise InputError(f"the input '{name}' has no shape in the file; give one, such as {option}1x3x480x640")
    batch_axes = [axis for axis, dim in enumerate(stated[:2]) if isinstance(dim, str) and _BATCH_SYMBOL.search(dim)]
    dims = list(stated)
    if dims and isinstance(batch := dims[axis := (batch_axes or [0])[0]], str):
        dims[axis] = 1 if batch == "?" else symbols.setdefault(batch, 1)
    dims = [symbols.get(dim, dim) if isinstance(dim, str) else dim for dim in dims]
    shape = tuple(dim for dim in dims if isinstance(dim, int))
    if len(shape) < len(dims):
        pattern = shape_text(tuple(dim if isinstance(dim, int) else "N" for dim in dims))
        raise InputError(
            f"the input '{name}' has dynamic dimensions [{', '.join(map(str, stated[:32]))}]; "
            f"fix them with {option}{pattern}, a number for each N"
        )
    if min(shape, default=1) < 1:
        raise InputError(
            f"the input '{name}' is {shape_text(shape)}, with a size below 1; give its shape with {option}..."
        )
    return checked_shape(shape, name)
