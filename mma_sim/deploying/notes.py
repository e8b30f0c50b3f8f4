"""What a user should know about a folder before relying on it."""

from collections.abc import Sequence

from mma_sim.compiler.detection import unmakeable_output
from mma_sim.cost_models.results import Estimate
from mma_sim.deploying import folder as layout
from mma_sim.deploying.heads import Detector
from mma_sim.deploying.sources import SourceModel
from mma_sim.transforms.pixels import ImageInput, PixelScaling


def detector_notes(after: Estimate, detector: Detector | None) -> list[str]:
    if detector:
        return ["TI supports its detection layer only for mmdetection, mmyolo and its own forks, so check the boxes."]
    if after.bits == 8 and unmakeable_output(after.graph):
        return [
            "The boxes are decoded at 8 bits, which lose the scores if one tensor holds them with pixel coordinates. "
            "Check the accuracy, or stop at the heads with --end and decode them in your application."
        ]
    return []


def file_notes(source: SourceModel, before: Estimate) -> list[str]:
    """A note if TIDL cannot compile the user's own ONNX file. Problems in our export of a module are not theirs."""
    if source.capture or not (problems := before.plan.file_problems):
        return []
    reasons = "; ".join(each.problem for each in problems)
    return [f"TIDL cannot compile the original, since {reasons}. Its latency is given as if TIDL could."]


def input_notes(source: SourceModel, image: ImageInput | None, normalisation: PixelScaling | None) -> list[str]:
    notes = []
    if source.is_untrained:
        notes.append("A built-in design's weights are untrained, so this model is for timing only.")
    elif image and image.tensor.dtype != "uint8" and normalisation is None:
        notes.append(
            f"{layout.COMPILE_SCRIPT} will calibrate on pixel / 255, which is a guess. If the network was trained on "
            "other inputs, give --mean and --scale, or it will lose accuracy."
        )
    return notes


def folder_notes(outdated: Sequence[str]) -> list[str]:
    return [f"These are of an earlier model, so compile and time again: {', '.join(outdated)}."] if outdated else []
