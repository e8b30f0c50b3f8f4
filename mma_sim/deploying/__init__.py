"""From any model to a folder that TI's tools can compile, and that a board can time. See docs/deploy.md."""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Unpack

import onnx_ir as ir

from mma_sim.analysis.budgets import Budget, asked_for
from mma_sim.analysis.optimizer import Optimization, optimize
from mma_sim.analysis.verdicts import check
from mma_sim.compiler.deployment import Deployment, TargetLike
from mma_sim.compiler.passes import compile_graph
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.deploying import folder as layout
from mma_sim.deploying.additions import concatenate_yolox_heads, labelling_of
from mma_sim.deploying.checking import ReferenceOutputs
from mma_sim.deploying.compile_options import compile_options, with_tidl_names
from mma_sim.deploying.float16 import to_float32
from mma_sim.deploying.freezing import cut_to, freeze, set_outputs, with_fixed_inputs
from mma_sim.deploying.heads import Detector, UndescribedError, describe_detector, detection_task
from mma_sim.deploying.meta_architecture import meta_architecture_text
from mma_sim.deploying.notes import detector_notes, file_notes, folder_notes, input_notes
from mma_sim.deploying.results import DeployedModel
from mma_sim.deploying.savings import additions_for, bytes_in_of, hinted_additions, with_additions
from mma_sim.deploying.script_settings import script_settings
from mma_sim.deploying.sources import Deployable, load_source
from mma_sim.errors import InputError
from mma_sim.files import PathLike
from mma_sim.graphs.onnx_reader import graph_from_proto
from mma_sim.models import OtherSettings, split_settings
from mma_sim.parsing import InputShape
from mma_sim.transforms.onnx.editing import standard_opset
from mma_sim.transforms.pixels import ChannelValues, image_input, normalisation_for


def deploy(
    model: Deployable,
    folder: PathLike,
    input_shape: InputShape | None = None,
    target: "TargetLike | None" = None,
    *,
    uint8_input: bool = False,
    mean: ChannelValues | None = None,
    scale: ChannelValues | None = None,
    uint8_labels: bool = False,
    budget: Budget | None = None,
    **settings: Unpack[OtherSettings],
) -> DeployedModel:
    """Write `folder` with model.onnx, TIDL's options, and the scripts that compile the model and time it.

    `model` is an ONNX file or ModelProto, a built-in, `file.py:function`, a checkpoint or an `nn.Module`. The network's
    input is (pixel - `mean`) * `scale`, with pixels from 0 to 255; with `uint8_input` the model works that out itself.
    With `uint8_labels` it returns each position's best class. No rewrite breaks a limit of `budget` that the model met.
    The other keywords are those of `estimate`.
    """
    model_options, deployment = split_settings(input_shape=input_shape, target=target, **settings)
    folder, source = Path(folder), load_source(model, replace(model_options, start=(), end=()))
    inputs = source.graph.source_files + deployment.target.source_files
    layout.check_folder(folder, inputs)
    part = model_options.cut(source.graph)
    image = image_input(part)
    normalisation = normalisation_for(image, source.metadata, mean, scale)
    bytes_in = bytes_in_of(source.graph, image, normalisation) if uint8_input else None
    labelling = labelling_of(part, image) if uint8_labels else None

    editable = with_fixed_inputs(source, part)
    reference = ReferenceOutputs(ir.to_proto(editable), source.graph, part, bytes_in)
    freeze(editable)
    if part is not source.graph:
        cut_to(editable, part)
    to_float32(editable)
    detector, deployment, notes = _settle_detector(editable, part.name, source.with_exported_names(deployment))
    if detector and labelling:
        raise InputError("--uint8-labels is for a segmenter or a classifier, and this model is a detector")
    before = estimate_graph(part, deployment)
    optimization, editable = _rewritten(editable, part.name, deployment, detector, budget)
    detector = detector and concatenate_yolox_heads(editable, detector)

    chosen = additions_for(bytes_in, labelling)
    hinted = hinted_additions(source.graph, part, image, normalisation, detector)
    final, after, savings = with_additions(editable, optimization.after, part.name, chosen, hinted)
    _refuse_unless_compilable(after, detector)
    max_error = reference.check(final, labelling)
    verdict = check(after, budget) if asked_for(budget) else None

    tidl_options = compile_options(after.plan, final, detector)
    contents = {layout.MODEL: final.SerializeToString(), layout.OPTIONS: layout.json_bytes(tidl_options)}
    if detector:
        contents[layout.META_ARCHITECTURE] = meta_architecture_text(detector).encode()
    for script in (layout.COMPILE_SCRIPT, layout.TIMING_SCRIPT):
        contents[script] = files("mma_sim.deploying.scripts").joinpath(script).read_bytes()
    outdated = layout.write_folder(folder, contents, script_settings(after, final, normalisation), inputs)
    return DeployedModel(
        folder=folder,
        files=(*contents, layout.SETTINGS),
        before=before,
        after=after,
        options=tidl_options,
        opset=standard_opset(editable),
        rewrites=optimization.rewrites,
        savings=savings,
        normalisation=normalisation,
        detector=detector,
        max_error=max_error,
        verdict=verdict,
        takes_images=image is not None and len(part.inputs) == 1,
        notes=(
            *notes,
            *file_notes(source, before),
            *detector_notes(after, detector),
            *input_notes(source, image, normalisation),
            *folder_notes(outdated),
        ),
    )


def _settle_detector(
    model: ir.Model, name: str, deployment: Deployment
) -> tuple[Detector | None, Deployment, list[str]]:
    """Describe the detector's heads. If that fails, TIDL adds no detection layer, so the deployment must have none."""
    plan = compile_graph(graph_from_proto(ir.to_proto(model), name), deployment)
    try:
        detector = describe_detector(plan, model)
    except UndescribedError as reason:
        note = (
            f"No meta-architecture file describes this detector, since {reason}. So TIDL's detection layer is not "
            "used, and both latencies are those of --no-detection-layer."
        )
        return None, replace(deployment, detection_layer=False), [note]
    return detector, replace(deployment, detection_layer=True) if detector else deployment, []


def _rewritten(
    model: ir.Model, name: str, deployment: Deployment, detector: Detector | None, budget: Budget | None
) -> tuple[Optimization, ir.Model]:
    """Apply the exact rewrites and lower the opset. A detector's heads are made outputs meanwhile, so they survive."""
    plan = compile_graph(graph_from_proto(ir.to_proto(model), name), deployment)
    deployment = with_tidl_names(plan, keep_arm_layers=True)
    outputs = [str(value.name) for value in model.graph.outputs]
    set_outputs(model, outputs + (detector.head_names if detector else []))
    optimization = optimize(ir.to_proto(model), budget=budget, deployment=deployment)
    assert optimization.model and optimization.lowering  # it has its weights
    if obstacles := optimization.lowering.obstacles:
        release, (node, op, reason) = deployment.release, obstacles[0]
        raise InputError(
            f"{release.title} reads up to opset {release.max_opset} and IR version {release.max_ir_version}, and "
            f"the node '{node}' ({op}) cannot be lowered to those: {reason}"
        )
    model = ir.from_proto(optimization.model)
    freeze(model)  # ONNX's own definition of a lowered operator may work out shapes
    set_outputs(model, outputs)
    return optimization, model


def _refuse_unless_compilable(after: Estimate, detector: Detector | None) -> None:
    if problems := after.plan.file_problems:
        reasons = "; ".join(f"{each.problem}: {each.remedy}" for each in problems)
        raise InputError(f"{after.deployment.release.title} cannot compile {after.model}, since {reasons}")
    if (detection_task(after.plan) is None) != (detector is None):
        raise InputError(f"the rewrites change the detector's tail in {after.model}; give --no-detection-layer")
