"""Running two models in onnxruntime on the same seeded inputs, and measuring how far their outputs differ."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph, Tensor
from mma_sim.transforms.edits.edit import Array
from mma_sim.transforms.onnx.dynamic import OtherSizes

# Each is a share of an output's own largest value, so a tiny output is held as tightly as a large one. Rounding
# errors grow through a whole network, so each rewrite is first run alone, on inputs of ordinary size.
REWRITE_TOLERANCE = {"float32": 1e-4, "float16": 1e-2}
MODEL_TOLERANCE = {"float32": 1e-3, "float16": 5e-2}
Runnable = onnx.ModelProto | bytes | Path  # the last two spare a large model a second or so of serialising
_SILENT = 4  # onnxruntime's log level: errors reach the user as exceptions


class RunError(InputError):
    """onnxruntime cannot run a model."""


def seeded_inputs(tensors: Iterable[Tensor]) -> dict[str, Array]:
    """Normal values for floats, pixels for bytes, and 0 or 1 for other integers, which may be indices."""
    random = np.random.default_rng(0)
    return {
        tensor.name: np.asarray(
            random.standard_normal(tensor.shape, np.float32)
            if "float" in tensor.dtype
            else random.integers(0, 256 if tensor.dtype.endswith("int8") else 2, tensor.shape)
        ).astype(tensor.dtype)
        for tensor in tensors
    }


def run(model: onnx.ModelProto, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """`model`'s outputs by name, computed node by node as written."""
    return RuntimeSession(model).run(inputs)


class RuntimeSession:
    """A model loaded once, to run on any number of inputs."""

    def __init__(self, model: Runnable) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _SILENT
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        with _as_run_error():
            self._session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with _as_run_error():
            results = self._session.run(None, {info.name: inputs[info.name] for info in self._session.get_inputs()})
        return {info.name: result for info, result in zip(self._session.get_outputs(), results, strict=True)}


@contextmanager
def _as_run_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors have no common base of their own
        raise RunError(" ".join(str(error).split())[:300]) from None


def check_agreement(
    original: onnx.ModelProto, rewritten: Runnable, graph: Graph, original_file: Path | None = None
) -> float:
    """The largest difference between the two models' outputs. InputError if it is too large, or one does not run.

    `graph` is the original's. They run at its size, and at several others if the original has dynamic dimensions.
    """
    sizes = [other.inputs + _unread_inputs(original, graph) for other in (graph, *OtherSizes(original, graph).to_run)]
    try:
        runs = reference_runs(original_file or original, sizes)
    except RunError as error:
        raise InputError(f"onnxruntime cannot run {graph.name}, so no rewrite can be checked: {error}") from None
    try:
        session = RuntimeSession(rewritten)
        found = [session.run(inputs) for inputs, _ in runs]
    except RunError as error:
        raise InputError(f"the rewritten model does not run, so nothing was written: {error}") from None
    allowed = tolerance(MODEL_TOLERANCE, (tensor for node in graph.nodes for tensor in node.outputs))
    largest = 0.0
    for (inputs, expected), outputs in zip(runs, found, strict=True):
        for name, values in expected.items():
            if (largest := max(largest, difference(values, outputs[name]))) > allowed:
                size = ", ".join("x".join(map(str, inputs[tensor.name].shape)) for tensor in graph.inputs)
                raise InputError(
                    f"on an input of {size}, the rewritten model's output '{name}' differs from the original's by "
                    f"{largest:.2g}, where {allowed:g} is allowed, so nothing was written"
                )
    return largest


def reference_runs(
    model: Runnable, sizes: Sequence[Iterable[Tensor]]
) -> list[tuple[dict[str, Array], dict[str, Array]]]:
    """Seeded inputs and `model`'s outputs, at the first of `sizes` and at each other one at which it runs."""
    session, runs = RuntimeSession(model), []
    for index, inputs in enumerate(map(seeded_inputs, sizes)):
        try:
            runs.append((inputs, session.run(inputs)))
        except RunError:
            if index == 0:
                raise
    return runs


def tolerance(by_dtype: Mapping[str, float], tensors: Iterable[Tensor]) -> float:
    return by_dtype["float16" if any(tensor.dtype == "float16" for tensor in tensors) else "float32"]


def _unread_inputs(model: onnx.ModelProto, graph: Graph) -> tuple[Tensor, ...]:
    """Inputs that nothing reads. The Graph leaves them out, but onnxruntime asks for them."""
    known = {tensor.name for tensor in graph.inputs} | {tensor.name for tensor in model.graph.initializer}
    return tuple(
        Tensor(
            info.name,
            tuple(max(size.dim_value, 1) for size in info.type.tensor_type.shape.dim),
            onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type).name,
        )
        for info in model.graph.input
        if info.name not in known
    )


def difference(expected: "Array | list[Array]", found: "Array | list[Array]") -> float:
    """The largest difference as a share of the largest value. For labels and indices, the share that differ."""
    if isinstance(expected, list) or isinstance(found, list):
        return max(map(difference, expected, found), default=0.0) if len(expected) == len(found) else np.inf
    if expected.shape != found.shape or expected.dtype != found.dtype:
        return np.inf
    if expected.dtype.kind != "f":
        return float(np.count_nonzero(expected != found) / max(expected.size, 1))
    if not (finite := np.isfinite(expected)).all():
        if not np.array_equal(expected[~finite], found[~finite], equal_nan=True):
            return np.inf
        expected, found = expected[finite], found[finite]
    with np.errstate(over="ignore"):
        error, largest = float(np.abs(expected - found).max(initial=0)), float(np.abs(expected).max(initial=0))
    if not np.isfinite(error):
        return np.inf
    return error / largest if largest else np.inf if error else 0.0
