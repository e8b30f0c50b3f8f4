"""From an `nn.Module` to a Graph, with no export.

forward() runs once on fake tensors, which have a shape and no data. The recorder intercepts each operator, works out
the shapes of its results, and writes it down as ONNX's operator.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import is_dataclass
from functools import partial
from traceback import walk_tb
from typing import Any

import torch
from torch import nn

from mma_sim.errors import InputError, unknown_name
from mma_sim.graphs.capture.builder import GraphBuilder
from mma_sim.graphs.capture.calls import CallWatcher, ModuleCapture, as_graph_tensors, map_values
from mma_sim.graphs.capture.fake_tensors import FakeTensor, NeedsDataError, TensorContent, TensorLayout, TensorState
from mma_sim.graphs.capture.module_state import preserved
from mma_sim.graphs.capture.recorder import OperatorRecorder
from mma_sim.graphs.capture.threads import running_user_code
from mma_sim.graphs.capture.ultralytics import refuse_ultralytics_wrapper, switch_to_export
from mma_sim.graphs.capture.user_code import describe_error, source_line
from mma_sim.graphs.graph import Graph, Node, Shape, Tensor


@running_user_code()
def capture_module(module: nn.Module, input_shapes: Mapping[str, Shape], name: str) -> Graph:
    """The graph that `module` computes in eval mode. The module is left as it was.

    `input_shapes` is keyed by the names of forward()'s parameters; the empty name stands for the first.
    """
    builder = GraphBuilder(module)
    return _captured(module, input_shapes, name, builder, OperatorRecorder(builder))


@running_user_code()
def capture_calls(
    module: nn.Module, input_shapes: Mapping[str, Shape], name: str, *, training: bool = False
) -> ModuleCapture:
    """The same graph, with the call of a submodule that made each node and the values of the constants."""
    builder = GraphBuilder(module)
    recorder = OperatorRecorder(builder)
    watcher = CallWatcher(builder, recorder)
    graph = _captured(module, input_shapes, name, builder, recorder, watcher, training)
    return watcher.capture_of(graph)


@running_user_code()
def capture_function(function: Callable[..., Any], arguments: Any, keywords: Any) -> tuple[list[Node], Any]:
    """The nodes that one function makes and what it returns, with the Graph's tensors in the place of torch's."""
    builder = GraphBuilder(nn.Module())
    recorder = OperatorRecorder(builder)

    def as_fake(tensor: Tensor) -> FakeTensor:
        layout = TensorLayout(tensor.shape, getattr(torch, tensor.dtype))
        builder.names.take(tensor.name)
        return FakeTensor(TensorState(layout, TensorContent(tensor, partial(torch.ones, layout.shape))), recorder.read)

    with _operators_kept_whole():
        arguments, keywords = map_values(as_fake, Tensor, (arguments, keywords))
        with recorder:
            return builder.log, as_graph_tensors(recorder, function(*arguments, **keywords))


def _captured(
    module: nn.Module,
    input_shapes: Mapping[str, Shape],
    name: str,
    builder: GraphBuilder,
    recorder: OperatorRecorder,
    watcher: CallWatcher | None = None,
    training: bool = False,
) -> Graph:
    refuse_ultralytics_wrapper(module)
    submodules = list(module.named_modules())
    first, shapes = _named_shapes(module, input_shapes)
    dtype = next((weight.dtype for weight in module.parameters() if weight.is_floating_point()), torch.float32)
    _refuse_lazy(submodules)
    try:
        with preserved(module), _operators_kept_whole():
            switch_to_export(module)
            dtypes = {first: vars(module).get("input_dtype", dtype)}  # for a module that takes an image's bytes
            layouts = {key: TensorLayout(shape, dtypes.get(key, dtype)) for key, shape in shapes.items()}
            arguments = {key: recorder.input(key, layout) for key, layout in layouts.items()}
            inputs = [argument.state.content.tensor for argument in arguments.values()]
            for path, submodule in submodules:
                _swap_tensors(path, submodule, recorder)
                if watcher:
                    watcher.watch(submodule)
            with recorder:
                with suppress(NotImplementedError):  # torch.export's modules refuse, since their mode is fixed
                    module.train() if training else module.eval()
                returned = module(*([arguments.pop(first)] if first in arguments else []), **arguments)
            results = {
                key: recorder.read(recorder.as_fake(tensor).state).tensor for key, tensor in returned_tensors(returned)
            }
    except Exception as error:
        raise _capture_error(error, name, shapes, builder) from error
    results = {key: tensor for key, tensor in results.items() if not tensor.constant}
    if not results:
        raise InputError(f"{name}.forward() returns no tensor that depends on its input")
    return builder.graph(name, inputs, results)


@contextmanager
def _operators_kept_whole() -> Iterator[None]:
    """Skip autograd, which breaks up `linear` and the like, and the fused kernels, which hide their operators."""
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    # Only a process that has loaded dynamo can hold compiled code, and loading it takes seconds.
    uncompiled = torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
    try:
        with (
            uncompiled,
            torch.no_grad(),
            torch.jit.optimized_execution(False),
            torch._C._AutoDispatchBelowADInplaceOrView(),
        ):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)


def _named_shapes(module: nn.Module, input_shapes: Mapping[str, Shape]) -> tuple[str, dict[str, Shape]]:
    """The name of forward()'s first parameter, and the shapes by parameter name."""
    try:
        parameters = list(inspect.signature(module.forward).parameters.values())
    except ValueError:  # TorchScript has no signature
        parameters = []
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    first = named[0].name if named and named[0] is parameters[0] else "input"
    if "" in input_shapes and first in input_shapes:
        raise InputError(f"the shape of '{first}' is given twice")
    shapes = {key or first: tuple(shape) for key, shape in input_shapes.items()}
    known = {first, *(each.name for each in named)}
    if not any(each.kind is each.VAR_KEYWORD for each in parameters) and (unknown := sorted(shapes.keys() - known)):
        raise unknown_name("parameter of forward()", unknown[0], sorted(known))
    if missing := [each.name for each in named if each.default is each.empty and each.name not in shapes]:
        raise InputError(
            f"forward() also takes '{missing[0]}'; give its shape, as in --input-shape {missing[0]}=1x3x8x8"
        )
    return first, shapes


def _refuse_lazy(submodules: list[tuple[str, nn.Module]]) -> None:
    for path, submodule in submodules:
        if isinstance(submodule, nn.modules.lazy.LazyModuleMixin) and submodule.has_uninitialized_params():
            raise InputError(f"submodule '{path}' is lazy and has no weights yet; run the module once first")


def _swap_tensors(path: str, module: nn.Module, recorder: OperatorRecorder) -> None:
    """Replace a module's own tensors with fake ones, which names them and keeps forward() from changing them."""
    tables: list[Any] = [module._parameters, module._buffers, vars(module)]
    for table in tables:
        for key, tensor in list(table.items()):
            if not isinstance(tensor, torch.Tensor):
                continue
            fake = recorder.as_fake(tensor, f"{path}.{key}".lstrip("."))
            fake._is_param = isinstance(tensor, nn.Parameter)
            if isinstance(table, dict):  # TorchScript's tables are not, and its code cannot rebind a tensor's data
                table[key] = fake


def returned_tensors(value: Any, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in what forward() returned, named by their keys, fields or positions."""
    if isinstance(value, torch.Tensor):
        yield name or "output", value
    elif isinstance(value, Mapping) or hasattr(value, "_asdict") or is_dataclass(value):
        fields = value if isinstance(value, Mapping) else {key: getattr(value, key) for key in value.__match_args__}
        for key, item in fields.items():
            yield from returned_tensors(item, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from returned_tensors(item, f"{name or 'output'}.{index}")


def _capture_error(error: Exception, name: str, shapes: Mapping[str, Shape], builder: GraphBuilder) -> InputError:
    *_, (frame, _) = walk_tb(error.__traceback__)
    path, submodule = builder.paths.running_in(frame)
    where = f"submodule '{path}' ({type(submodule).__name__})" if path else "its forward()"
    # The second is torch's wording for an extension's operator, such as torchvision's nms.
    if isinstance(error, NeedsDataError) or "data-dependent shape" in str(error):
        return InputError(
            f"cannot capture {name}: {where} needs a tensor's values{source_line(error)}, and capture has only shapes. "
            "Move that step out of the module, write it with tensor operators such as torch.where, "
            "or export to ONNX with a real input and score the file"
        )
    given = ", ".join("x".join(map(str, shape)) for shape in shapes.values())
    return InputError(
        f"cannot capture {name}: {where} raised {describe_error(error)}. Check that the module runs on an input of "
        f"{given}; if it does, export it to ONNX and score the file"
    )
