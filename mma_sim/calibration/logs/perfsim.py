"""A perfsim row as a layer of the cost model, with the precision and memory placement that the row itself states."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from mma_sim.calibration.logs.layer_times import LayerLog, LogRow
from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.plan import Buffer, LayerTask
from mma_sim.compiler.precision import Precision
from mma_sim.compiler.releases import NEWEST_RELEASE, RELEASES
from mma_sim.cost_models.c7x import c7x_work
from mma_sim.cost_models.work import Work
from mma_sim.errors import InputError
from mma_sim.graphs.graph import Node, Tensor
from mma_sim.graphs.layers import CONV_KINDS, Layer, LayerKind, kind_of
from mma_sim.targets import BYTES_PER_KB, SOC_NAMES, load_target

# Volumes are rounded and padded, so they show the width of a value only where there are enough values.
_TELLING_VALUES = 512
_LEAST_SHARE_OF_VOLUME = 0.95
_MOST_16BIT_BYTES_PER_VALUE = 3.5  # a larger volume is of values that are read several times
_MEMORIES = ("DDR", "MSMC", "L2")
_TYPES_BY_BYTES = {1: "uint8", 2: "int16", 4: "float32", 8: "int64"}


class _Shapes(NamedTuple):
    """A row's columns, by their keys."""

    fr: int
    fc: int
    grp: int
    strdy: int
    strdx: int
    ni: int
    no: int
    inh: int
    inw: int
    outh: int
    outw: int

    def source(self, name: str = "input", channels: int | None = None) -> Tensor:
        return Tensor(name, (1, channels or self.ni, self.inh, self.inw))

    def node(self, op: str, inputs: tuple[Tensor, ...], **attributes: Any) -> Node:
        return Node("row", op, inputs, (Tensor("output", (1, self.no, self.outh, self.outw)),), attributes)

    def windowed(self, op: str, *weights: Tensor) -> Node:
        """The table has no padding or dilation: the window is taken to be centred and undilated."""
        window = {"kernel_shape": (self.fr, self.fc), "strides": (self.strdy, self.strdx), "dilations": (1, 1)}
        return self.node(op, (self.source(), *weights), **window, pads=(self.fr // 2, self.fc // 2) * 2, group=self.grp)

    def weights(self, first: int, second: int) -> Tensor:
        return Tensor("weights", (first, second // self.grp, self.fr, self.fc), constant=True)


def _pool(row: _Shapes) -> Node:
    return row.node("GlobalAveragePool", (row.source(),)) if row.outh == row.outw == 1 else row.windowed("MaxPool")


def _sum(row: _Shapes) -> Node:
    """`Ni` counts the channels of both inputs."""
    return row.node("Add", (row.source("first", row.no), row.source("second", max(row.ni - row.no, 1))))


# By `LogRow.layer_type`. The table does not give the operands of the other types.
_NODES: dict[str, Callable[[_Shapes], Node]] = {
    "convolution": lambda row: row.windowed("Conv", row.weights(row.no, row.ni)),
    "deconv2d": lambda row: row.windowed("ConvTranspose", row.weights(row.ni, row.no)),
    "pooling": _pool,
    "eltwise": _sum,
    "batchnorm": lambda row: row.node("BatchNormalization", (row.source(),)),
    "resize": lambda row: row.node("Resize", (row.source(),)),
    "concat": lambda row: row.node("Concat", (row.source(channels=row.no),), axis=1),
    "slice": lambda row: row.node("Slice", (row.source(),)),
    "argmax": lambda row: row.node("ArgMax", (row.source(),), axis=1, keepdims=1),
    "dataconvert": lambda row: row.node("DataConvert", (row.source(),)),
    "odoutputreformat": lambda row: row.node("OdOutputReformat", (row.source(),)),
}
_CONVERSIONS = ("DataConvert", "OdOutputReformat")


def check_settings(log: LayerLog, deployment: Deployment) -> list[str]:
    """Refuse a table that perfsim made for another MMA. Return notes on lesser differences from `deployment`."""
    target = deployment.target
    mma_side = log.settings.get("MATPANELSIZE", target.mma_side)
    if mma_side != target.mma_side:
        alike = [soc for soc in map(load_target, SOC_NAMES) if soc.mma_side == mma_side]
        names = [soc.name for soc in alike if soc.l3_kb == log.settings.get("MSMCSIZE_KB")] or [s.name for s in alike]
        advice = f"; give --target {' or '.join(names)}" if names else ""
        raise InputError(
            f"{log.path} is for a {mma_side}-lane MMA, and {target.name}'s has {target.mma_side} lanes{advice}"
        )
    ours = {"CPUFREQ_MHZ": "clock_mhz", "L2MEMSIZE_KB": "l2_kb", "MSMCSIZE_KB": "l3_kb"}
    notes = [
        f"{log.path} has {key} = {log.settings[key]}, and {target.name} has {name} = {getattr(target, name):g}"
        for key, name in ours.items()
        if key in log.settings and abs(log.settings[key] / getattr(target, name) - 1) > 0.01
    ]
    return notes + _release_notes(log, deployment)


def _release_notes(log: LayerLog, deployment: Deployment) -> list[str]:
    if log.release is None:
        return []
    nearest = next((name for name in RELEASES if tuple(map(int, name.split("."))) >= log.release), NEWEST_RELEASE)
    if RELEASES[nearest].is_early == deployment.release.is_early:
        return []
    made_by = "{}.{}".format(*log.release)
    return [f"{log.path} is from TIDL {made_by}, and the prediction is for {deployment.tidl}; give --tidl {nearest}"]


def row_work(row: LogRow, settings: Mapping[str, int], deployment: Deployment, original: Node | None = None) -> Work:
    """What the cost model counts for `row`. Raises InputError, with the reason, if the row does not say enough.

    `original` is the model's node, where it is known. It has what the table lacks: dilation, and a Resize's mode.
    """
    layer = _row_layer(row, settings, original)
    if layer.kind is LayerKind.RESIZE and "mode" not in layer.node.attributes:
        raise InputError("the row does not say whether it is nearest or bilinear; give --model")
    precision = _precision(row, layer, settings)

    def buffers(memory_key: str, volume_key: str, tensors: tuple[Tensor, ...]) -> tuple[Buffer, ...]:
        sizes = [precision.tensor_bytes(tensor) for tensor in tensors]
        if layer.kind is LayerKind.CONVERT:
            sizes = [tensor.elements * _value_bytes(row, volume_key, tensor) for tensor in tensors]
        in_l3 = row.words[memory_key].upper() != "DDR"
        return tuple(Buffer(tensor, size, size * in_l3) for tensor, size in zip(tensors, sizes, strict=True))

    bits, weight_bytes = 8 * precision.lane_bytes(layer), layer.weights * precision.weight_value_bytes(layer)
    inputs, outputs = buffers("srcmemin", "involkb", layer.inputs), buffers("dstmemout", "outvolkb", layer.outputs)
    return c7x_work(LayerTask(layer, 0, bits, weight_bytes, inputs, outputs), deployment.target).timed_as(
        "simulator_us"
    )


def row_bits(row: LogRow, settings: Mapping[str, int]) -> int | None:
    """The precision that `row` computes at, if it shows."""
    try:
        layer = _row_layer(row, settings)
    except InputError:
        return None
    return 8 * _precision(row, layer, settings).lane_bytes(layer)


def _row_layer(row: LogRow, settings: Mapping[str, int], original: Node | None = None) -> Layer:
    if row.layer_type not in _NODES:
        raise InputError(f"a {row.words['lyrtype']} cannot be costed from its row")
    if settings.get("BATCH_SIZE", 1) > 1 or settings.get("NUMCORES", 1) > 1:
        raise InputError("the row is for a batch, or for several cores")
    missing = [key for key in _Shapes._fields if not 1 <= row.numbers.get(key, 0) < 2**31]
    missing += [key for key in ("srcmemin", "dstmemout") if row.words.get(key, "").upper() not in _MEMORIES]
    if missing:
        raise InputError(f"the row has no usable value under '{missing[0]}'")
    shapes = _Shapes(*(int(row.numbers[key]) for key in _Shapes._fields))
    if shapes.ni % shapes.grp or shapes.no % shapes.grp:
        raise InputError("its groups do not divide its channels")
    node = _NODES[row.layer_type](shapes)
    if node.op in _CONVERSIONS:
        return _conversion(row, node)
    if original and original.op == node.op and len(original.outputs[0].shape) == 4:
        node = replace(node, attributes={**node.attributes, **original.attributes})
    return Layer(node, kind_of(node), (node,), node.feature_inputs, node.outputs)


def _conversion(row: LogRow, node: Node) -> Layer:
    """Its tensors have the application's type, which is the larger of its input's and its output's."""
    (source,), (result,) = node.inputs, node.outputs
    dtype = _TYPES_BY_BYTES[max(_value_bytes(row, "involkb", source), _value_bytes(row, "outvolkb", result))]
    node = replace(node, inputs=(replace(source, dtype=dtype),), outputs=(replace(result, dtype=dtype),))
    return Layer(node, LayerKind.CONVERT, (), node.inputs, node.outputs)


def _value_bytes(row: LogRow, volume_key: str, tensor: Tensor) -> int:
    """The largest type whose values fit the row's volume."""
    if volume_key not in row.numbers:
        raise InputError(f"the row has no usable value under '{volume_key}'")
    room_bytes = row.numbers[volume_key] * BYTES_PER_KB / _LEAST_SHARE_OF_VOLUME
    return max((width for width in _TYPES_BY_BYTES if width * tensor.elements <= room_bytes), default=1)


def _precision(row: LogRow, layer: Layer, settings: Mapping[str, int]) -> Precision:
    """Mixed precision shows only in the volumes."""
    if settings.get("DATATYPE") == 1:
        return Precision(2)

    def is_16bit(key: str, values: int) -> bool:
        bytes_per_value = row.numbers.get(key, 0) * BYTES_PER_KB / max(values, 1)
        return values >= _TELLING_VALUES and 2 * _LEAST_SHARE_OF_VOLUME <= bytes_per_value < _MOST_16BIT_BYTES_PER_VALUE

    volumes = (("involkb", layer.inputs), ("outvolkb", layer.outputs))
    tensors_16bit = [
        tensor.name for key, tensors in volumes if is_16bit(key, sum(t.elements for t in tensors)) for tensor in tensors
    ]
    # A bias takes four bytes beside the weights.
    weights = layer.weights + 3 * layer.outputs[0].shape[1] if layer.kind in CONV_KINDS else 0
    return Precision(1, frozenset(tensors_16bit), frozenset([layer.name] if is_16bit("wtvolkb", weights) else []))
