"""A perfsim row as a layer of the cost model, with the precision and memory placement that the row itself states."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from mma_sim.calibration.logs.cells import key_of
from mma_sim.calibration.logs.layer_times import Log, Row
from mma_sim.compiler.plan import Buffer, LayerTask
from mma_sim.compiler.precision import Precision
from mma_sim.cost_models.c7x import c7x_work
from mma_sim.cost_models.work import Work
from mma_sim.errors import InputError
from mma_sim.graphs.graph import Node, Tensor
from mma_sim.graphs.layers import CONV_KINDS, Layer, kind_of
from mma_sim.targets import BYTES_PER_KB, SOC_NAMES, Target, load_target

# Volumes are rounded and padded, so they show the width of a value only where there are enough values.
_TELLING_VALUES = 512
_WIDE_BYTES_PER_VALUE = 1.9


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


# By LyrType. The table does not give the operands of the other types.
_NODES: dict[str, Callable[[_Shapes], Node]] = {
    "tidlconvolutionlayer": lambda row: row.windowed("Conv", row.weights(row.no, row.ni)),
    "tidldeconv2dlayer": lambda row: row.windowed("ConvTranspose", row.weights(row.ni, row.no)),
    "tidlpoolinglayer": _pool,
    "tidleltwiselayer": _sum,
    "tidlbatchnormlayer": lambda row: row.node("BatchNormalization", (row.source(),)),
    "tidlresizelayer": lambda row: row.node("Resize", (row.source(),), mode="linear"),
    "tidlconcatlayer": lambda row: row.node("Concat", (row.source(channels=row.no),), axis=1),
    "tidlargmaxlayer": lambda row: row.node("ArgMax", (row.source(),), axis=1, keepdims=1),
}


def check_settings(log: Log, target: Target) -> list[str]:
    """Refuse a table that perfsim made for another MMA. Return notes on lesser differences from `target`."""
    side = log.settings.get("MATPANELSIZE", target.mma_side)
    if side != target.mma_side:
        alike = [soc for soc in map(load_target, SOC_NAMES) if soc.mma_side == side]
        names = [soc.name for soc in alike if soc.l3_kb == log.settings.get("MSMCSIZE_KB")] or [s.name for s in alike]
        advice = f"; give --target {' or '.join(names)}" if names else ""
        raise InputError(f"{log.path} is for an MMA of side {side}, and {target.name}'s is {target.mma_side}{advice}")
    ours = {"CPUFREQ_MHZ": "clock_mhz", "L2MEMSIZE_KB": "l2_kb", "MSMCSIZE_KB": "l3_kb"}
    return [
        f"{log.path} has {key} = {log.settings[key]}, and {target.name} has {name} = {getattr(target, name):g}"
        for key, name in ours.items()
        if key in log.settings and abs(log.settings[key] / getattr(target, name) - 1) > 0.01
    ]


def row_work(row: Row, settings: Mapping[str, int], target: Target) -> Work:
    """What the cost model counts for `row`. Raises InputError, with the reason, if the row does not say enough."""
    layer = _row_layer(row, settings)
    precision = _precision(row, layer, settings)

    def buffers(key: str, tensors: tuple[Tensor, ...]) -> tuple[Buffer, ...]:
        in_l3 = row.words[key].upper() != "DDR"
        return tuple(Buffer(tensor, size := precision.map_bytes(tensor), size * in_l3) for tensor in tensors)

    bits, weight_bytes = 8 * precision.lane_bytes(layer), layer.weights * precision.weight_value_bytes(layer)
    task = LayerTask(
        layer, 0, bits, weight_bytes, buffers("srcmemin", layer.inputs), buffers("dstmemout", layer.outputs)
    )
    return c7x_work(task, target).timed_as("simulator_us")


def row_bits(row: Row, settings: Mapping[str, int]) -> int | None:
    """The precision that `row` computes at, if it shows."""
    try:
        layer = _row_layer(row, settings)
    except InputError:
        return None
    return 8 * _precision(row, layer, settings).lane_bytes(layer)


def _row_layer(row: Row, settings: Mapping[str, int]) -> Layer:
    layer_type = row.words["lyrtype"]
    if key_of(layer_type) not in _NODES:
        raise InputError(f"a {layer_type} cannot be costed from its row")
    if settings.get("BATCH_SIZE", 1) > 1 or settings.get("NUMCORES", 1) > 1:
        raise InputError("the row is for a batch, or for several cores")
    missing = [key for key in _Shapes._fields if not 1 <= row.numbers.get(key, 0) < 2**31]
    missing += [key for key in ("srcmemin", "dstmemout") if row.words.get(key, "").upper() not in ("DDR", "MSMC", "L2")]
    if missing:
        raise InputError(f"the row has no usable value under '{missing[0]}'")
    shapes = _Shapes(*(int(row.numbers[key]) for key in _Shapes._fields))
    if shapes.ni % shapes.grp or shapes.no % shapes.grp:
        raise InputError("its groups do not divide its channels")
    node = _NODES[key_of(layer_type)](shapes)
    return Layer(node, kind_of(node), (node,), node.feature_inputs, node.outputs)


def _precision(row: Row, layer: Layer, settings: Mapping[str, int]) -> Precision:
    """Mixed precision shows only in the volumes."""
    if settings.get("DATATYPE") == 1:
        return Precision(2)

    def is_wide(key: str, values: int) -> bool:
        volume_bytes = row.numbers.get(key, 0) * BYTES_PER_KB
        return values >= _TELLING_VALUES and volume_bytes >= _WIDE_BYTES_PER_VALUE * values

    sides = (("involkb", layer.inputs), ("outvolkb", layer.outputs))
    wide_maps = [tensor.name for key, maps in sides if is_wide(key, sum(t.elements for t in maps)) for tensor in maps]
    # A bias takes four bytes beside the weights.
    weights = layer.weights + 3 * layer.outputs[0].shape[1] if layer.kind in CONV_KINDS else 0
    return Precision(1, frozenset(wide_maps), frozenset([layer.name] if is_wide("wtvolkb", weights) else []))
