"""A plan's deployment as the dictionary of options that TIDL takes."""

from collections.abc import Sequence
from dataclasses import replace

import onnx

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.plan import ExecutionPlan
from mma_sim.compiler.precision import named_layers
from mma_sim.compiler.support import DENY_LIST
from mma_sim.compiler.support.deny_list import DenyList
from mma_sim.compiler.support.rules import rules_for
from mma_sim.deploying.folder import ARTIFACTS, META_ARCHITECTURE
from mma_sim.deploying.heads import Detector
from mma_sim.deploying.meta_architecture import META_ARCH_TYPES
from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph
from mma_sim.graphs.layers import Layer, LayerKind

CompileOptions = dict[str, int | str]

_SYMMETRIC, _ASYMMETRIC = 1, 4  # TIDL's quantization_scale_type
_CONVERT_INPUTS_AND_OUTPUTS = 3  # on the C7x, as an estimate assumes
_CALIBRATION_FRAMES = 20
_CALIBRATION_ITERATIONS = 10


def with_tidl_names(plan: ExecutionPlan, *, keep_arm_layers: bool = False) -> Deployment:
    """The plan's deployment, with each 16-bit layer of the C7x named as TIDL names it.

    Before the rewrites, `keep_arm_layers` keeps those that may yet move to the C7x.
    """
    deployment, layers = plan.deployment, [task.layer for task in plan.layer_tasks]
    dropped = {task.layer.name for task in plan.layer_tasks if task.on_arm and not keep_arm_layers}
    # TIDL adds these layers, so the file has no names for them.
    dropped |= {layer.name for layer in layers if layer.kind in (LayerKind.CONVERT, LayerKind.DETECTION)}

    def renamed(names: Sequence[str]) -> tuple[str, ...]:
        kept = (layer for layer in named_layers(layers, names) if layer.name not in dropped)
        return tuple(dict.fromkeys(_tidl_name(layer, plan.graph) for layer in kept))

    return replace(
        deployment, layers_16bit=renamed(deployment.layers_16bit), weights_16bit=renamed(deployment.weights_16bit)
    )


def _tidl_name(layer: Layer, graph: Graph) -> str:
    """The output tensor of the last node fused into it."""
    is_in_file = layer.outputs[0].name in graph.producers  # or else it is a piece of a node that TIDL splits
    return (layer.outputs if is_in_file else layer.source_nodes[-1].outputs)[0].name


def compile_options(plan: ExecutionPlan, model: onnx.ModelProto, detector: Detector | None) -> CompileOptions:
    """Its paths are relative to the folder, and the compile script adds `tidl_tools_path`."""
    deployment = with_tidl_names(plan)
    denied_types, denied_nodes = deny_lists(plan, model)
    lists = {
        "advanced_options:output_feature_16bit_names_list": deployment.layers_16bit,
        "advanced_options:params_16bit_names_list": deployment.weights_16bit,
        "deny_list:layer_type": denied_types,
        "deny_list:layer_name": denied_nodes,
    }
    options: CompileOptions = {
        "artifacts_folder": ARTIFACTS,
        "tensor_bits": deployment.bits,
        "accuracy_level": 1,
        "max_num_subgraphs": rules_for(deployment).max_subgraphs,
        "advanced_options:calibration_frames": _CALIBRATION_FRAMES,
        "advanced_options:calibration_iterations": _CALIBRATION_ITERATIONS,
        "advanced_options:quantization_scale_type": _ASYMMETRIC if deployment.target.asymmetric else _SYMMETRIC,
        "advanced_options:add_data_convert_ops": _CONVERT_INPUTS_AND_OUTPUTS,
        **{key: _comma_separated(names) for key, names in lists.items() if names},
    }
    if any(node.op_type == "DequantizeLinear" for node in model.graph.node):
        options["advanced_options:prequantized_model"] = 1
    if detector:
        options["object_detection:meta_layers_names_list"] = META_ARCHITECTURE
        options["object_detection:meta_arch_type"] = META_ARCH_TYPES[detector.family]
    return options


def deny_lists(plan: ExecutionPlan, model: onnx.ModelProto) -> tuple[list[str], list[str]]:
    """The operator types and node names that the deny list's patterns stand for. TIDL itself takes no patterns."""
    denied = {name for name, why in plan.fallbacks.items() if why.rule == DENY_LIST}
    read = {node.name for node in plan.graph.nodes}
    nodes = [node for node in model.graph.node if node.name in read]
    allowed_types = {node.op_type for node in nodes if node.name not in denied}
    deny_list = DenyList(plan.graph, plan.deployment)
    present_types = dict.fromkeys(node.op_type for node in nodes)
    types = [op for op in present_types if op not in allowed_types and deny_list.denies_name(op)]
    return types, [node.name for node in nodes if node.name in denied and node.op_type not in types]


def _comma_separated(names: Sequence[str]) -> str:
    for name in names:
        if "," in name or name != name.strip():
            raise InputError(f"TIDL's lists cannot hold the name '{name}'; rename it without commas or outer spaces")
    return ",".join(names)
