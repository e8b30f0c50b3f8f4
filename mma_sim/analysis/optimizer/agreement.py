"""Running two models in onnxruntime on the same seeded inputs, and measuring how far their outputs differ."""

from collections.abc import Iterable, Mapping

import numpy as np
import onnx
import onnxruntime

from mma_sim.analysis.edits.edit import Array
from mma_sim.errors import InputError
from mma_sim.graphs.graph import Tensor

# Each is a share of an output's own largest value, so a tiny output is held as tightly as a large one. Rounding
# errors grow through a whole network, so each rewrite is first run alone, on inputs of ordinary size.
REWRITE_TOLERANCE = {"float32": 1e-4, "float16": 1e-2}
MODEL_TOLERANCE = {"float32": 1e-3, "float16": 5e-2}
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
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _SILENT
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        results = session.run(None, {info.name: inputs[info.name] for info in session.get_inputs()})
    except Exception as error:  # onnxruntime's errors have no common base of their own
        raise RunError(" ".join(str(error).split())[:300]) from None
    return {info.name: result for info, result in zip(session.get_outputs(), results, strict=True)}


def difference(expected: "Array | list[Array]", found: "Array | list[Array]") -> float:
    """The largest difference as a share of the largest value. For labels and indices, the share that differ."""
    if isinstance(expected, list) or isinstance(found, list):
        return max(map(difference, expected, found), default=0.0) if len(expected) == len(found) else np.inf
    if expected.shape != found.shape or expected.dtype != found.dtype:
        return np.inf
    if expected.dtype.kind != "f":
        return float(np.count_nonzero(expected != found) / max(expected.size, 1))
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], found[~finite], equal_nan=True) or not np.isfinite(found[finite]).all():
        return np.inf
    wanted = expected[finite].astype(np.float64)
    error, largest = np.abs(wanted - found[finite]).max(initial=0), np.abs(wanted).max(initial=0)
    return float(error / largest) if largest else np.inf if error else 0.0
