"""From an `nn.Module` to an ONNX file that TIDL and onnxruntime accept."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from math import prod
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from mma_sim.errors import InputError
from mma_sim.graphs.capture.module_state import preserved
from mma_sim.graphs.capture.threads import running_user_code
from mma_sim.graphs.capture.ultralytics import refuse_ultralytics_wrapper, switch_to_export
from mma_sim.graphs.capture.user_code import describe_error
from mma_sim.graphs.windows import adaptive_windows

OPSET = 17  # TIDL takes up to 18 in release 10.00, and more since
DYNAMO_OPSET = 18  # the lowest that the newer exporter writes
MAX_WEIGHT_BYTES = 2 * 10**9  # protobuf's limit on one file, less room for the nodes
MAX_INPUT_ELEMENTS = 2**25  # tracing runs the network once; a 4096x2160 image fits

_SEED = 0
_FATAL_ONLY = 4
_SETTING_BYTES = 32  # a float constant this small may be a scale or a bound, which a weight-free file still needs


@running_user_code()
def onnx_model(module: nn.Module, input_shape: Sequence[int], *, weights: bool = True) -> onnx.ModelProto:
    """What `module` computes in eval mode, with static shapes and batch norm folded. The module is left as it was.

    Without `weights`, they are marked as external data in a file that is not written.
    """
    refuse_ultralytics_wrapper(module)
    if prod(input_shape) > MAX_INPUT_ELEMENTS:
        raise InputError(f"the input has {prod(input_shape):,} elements; export takes up to {MAX_INPUT_ELEMENTS:,}")
    if (weight_bytes := sum(weight.nbytes for weight in module.parameters())) > MAX_WEIGHT_BYTES:
        raise InputError(f"the weights take {weight_bytes:,} bytes; export takes up to {MAX_WEIGHT_BYTES:,}")
    if any(weight.is_meta for weight in module.parameters()):
        raise InputError("the module is on the meta device, so it has no weights to export; it can be scored as it is")
    model = _exported(module, input_shape)
    constants = {tensor.name for tensor in model.graph.initializer}
    real_inputs = [value for value in model.graph.input if value.name not in constants]
    del model.graph.input[:]
    model.graph.input.extend(real_inputs)
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    for tensor in () if weights else model.graph.initializer:
        if "FLOAT" in onnx.TensorProto.DataType.Name(tensor.data_type) and len(tensor.raw_data) > _SETTING_BYTES:
            onnx.external_data_helper.set_external_data(tensor, "weights.absent")
            tensor.ClearField("raw_data")
    return model


@contextmanager
def seeded() -> Iterator[None]:
    """Modules built inside get the same weights every time. The caller's random numbers are not disturbed."""
    with running_user_code(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(_SEED)
        yield


def _exported(module: nn.Module, input_shape: Sequence[int]) -> onnx.ModelProto:
    """TorchScript's exporter is several times faster. The newer one knows more operators, and will outlive it."""
    like = next((weight for weight in module.parameters() if weight.is_floating_point()), torch.empty(0))
    try:
        image = like.new_zeros(tuple(input_shape), dtype=vars(module).get("input_dtype", like.dtype))
        with suppress(Exception), _quietly(module):
            return _by_torchscript(module, image)
        with _quietly(module):
            module(image)  # a fault of the module's own is worded best by itself
        with _quietly(module):
            return _by_dynamo(module, image)
    except Exception as error:
        cause = error.__cause__ if isinstance(error, torch.onnx.OnnxExporterError) else None
        raise InputError(
            f"cannot export {type(module).__name__} for an input of {'x'.join(map(str, input_shape))}: "
            f"{describe_error(cause or error)}"
        ) from error


@contextmanager
def _quietly(module: nn.Module) -> Iterator[None]:
    """With `module` in eval mode, and without the exporters' warnings and logs."""
    disabled_level = logging.root.manager.disable
    logging.disable()
    try:
        with preserved(module), warnings.catch_warnings(action="ignore"), torch.no_grad():
            module.eval()
            switch_to_export(module)
            yield
    finally:
        logging.disable(disabled_level)


def _by_torchscript(module: nn.Module, image: Tensor) -> onnx.ModelProto:
    forward = module.forward

    def image_only(image: Tensor) -> Any:
        """The exporter would turn the defaults of forward()'s other parameters into tensors, and into inputs."""
        torch._C._jit_set_onnx_log_enabled(False)  # it has just switched this on, to print its whole graph on failure
        return forward(image)

    if not isinstance(module, torch.jit.ScriptModule):
        vars(module)["forward"] = image_only
    file: Any = io.BytesIO()
    with _PlainOnnxForms():
        torch.onnx.export(
            module,
            (image,),
            file,
            input_names=["image"],
            output_names=["output"],
            opset_version=OPSET,
            dynamo=False,
            keep_initializers_as_inputs=True,  # or equal weights are merged behind Identity nodes
        )
    return onnx.load_from_string(file.getvalue())


def _by_dynamo(module: nn.Module, image: Tensor) -> onnx.ModelProto:
    """It writes a broken file for some operators, such as an LSTM with projections, so the result is run once."""
    import onnxruntime

    program: Any = torch.onnx.export(
        module, (image,), input_names=["image"], output_names=["output"], opset_version=DYNAMO_OPSET, verbose=False
    )
    model, options = program.model_proto, onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    session.run(None, {"image": image.numpy(force=True)})
    return model


class _PlainOnnxForms(TorchFunctionMode):
    """Replaces the functions that the exporter refuses, or writes as a long chain of nodes.

    Any such mode also keeps attention off PyTorch's fused kernels, which have no ONNX form.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        replacements: dict[Any, Any] = {functional.adaptive_avg_pool2d: _adaptive_average, functional.pad: _pad}
        return replacements.get(func, func)(*args, **(kwargs or {}))


class _ZeroPad(torch.autograd.Function):
    """One Pad node with constant amounts, which the exporter would work out in the graph with a dozen more."""

    @staticmethod
    def forward(context: Any, x: Tensor, before: list[int], after: list[int]) -> Tensor:
        return functional.pad(x, [amount for pair in zip(before[::-1], after[::-1], strict=True) for amount in pair])

    @staticmethod
    def symbolic(graph: Any, x: Any, before: list[int], after: list[int]) -> Any:
        return graph.op("Pad", x, graph.op("Constant", value_t=torch.tensor(before + after)))


def _pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    if mode != "constant" or value or not all(type(amount) is int and amount >= 0 for amount in pad):
        return functional.pad(input, pad, mode, value)
    amounts = [0] * (2 * input.dim() - len(pad)) + list(pad)[::-1]  # PyTorch lists the last axis first
    return _ZeroPad.apply(input, amounts[1::2], amounts[::2])


def _adaptive_average(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """ONNX has no adaptive pool, and the exporter refuses one whose bins do not divide the feature map."""
    lengths = [int(length) for length in input.shape[-2:]]
    wanted = output_size if isinstance(output_size, Sequence) else (output_size, output_size)
    counts = [length if count is None else int(count) for length, count in zip(lengths, wanted, strict=True)]
    if counts == [1, 1]:
        return functional.adaptive_avg_pool2d(input, 1)
    rows, columns = map(adaptive_windows, lengths, counts)
    if (down := _sliding_window(rows)) and (across := _sliding_window(columns)):
        return functional.avg_pool2d(input, (down[0], across[0]), (down[1], across[1]))
    return _average_along(_average_along(input, -2, rows), -1, columns)


def _sliding_window(bins: Sequence[range]) -> tuple[int, int] | None:
    """The kernel and stride that visit exactly `bins`, if there are any."""
    kernel = len(bins[0])
    stride = bins[1].start if len(bins) > 1 else kernel
    visited = [range(index * stride, index * stride + kernel) for index in range(len(bins))]
    return (kernel, stride) if stride and visited == bins else None


def _average_along(x: Tensor, axis: int, bins: Sequence[range]) -> Tensor:
    """Average every window that is as long as a bin, and pick out those that start where a bin does."""
    kernels = sorted({len(each) for each in bins})
    windows = [(start, kernel) for kernel in kernels for start in range(bins[-1].stop - kernel + 1)]
    averages = [functional.avg_pool2d(x, (kernel, 1) if axis == -2 else (1, kernel), 1) for kernel in kernels]
    picks = torch.tensor([windows.index((each.start, len(each))) for each in bins], device=x.device)
    return (torch.cat(averages, axis) if len(averages) > 1 else averages[0]).index_select(axis, picks)
