"""The user's own measurements in the terminal: a profile, and a calibration."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING

from mma_sim.calibration.profiling import SLOW_RATIO, Profile
from mma_sim.reports.phrases import counted, listed, shortened, time_text
from mma_sim.reports.tables import Column, TableRow, print_line, print_paragraph, print_table

if TYPE_CHECKING:
    from mma_sim.calibration.user_fit import Calibration

_NAME_WIDTH = 30
_MOST_SLOW_LAYERS = 10
_NOTABLE_CHANGE = 0.05

_LAYER_COLUMNS = (
    Column("rows", "Log row"),
    Column("name", "Layer"),
    Column("op", "Op"),
    Column("measured_us", "Measured us", ",.1f"),
    Column("predicted_us", "Predicted us", ",.1f"),
    Column("ratio", "Ratio", ".2f"),
)
_SLOW_COLUMNS = (
    *_LAYER_COLUMNS[:2],
    Column("excess_us", "Excess us", ",.1f"),
    Column("ratio", "Ratio", ".2f"),
    Column("kernel_share", "Computing", ".0%"),
    Column("bound", "Predicted limit"),
)
_UNMATCHED_COLUMNS = (
    Column("rows", "Log row"),
    Column("line", "Line", "d"),
    Column("tensor", "Tensor"),
    Column("measured_us", "Measured us", ",.1f"),
    Column("reason", "Why"),
)
_CONSTANT_COLUMNS = (
    Column("name", "Constant"),
    Column("before", "Before", ",.5g"),
    Column("after", "After", ",.5g"),
    Column("change", "Change", "+.0%"),
)
_MODEL_COLUMNS = (
    Column("line", "Line", "d"),
    Column("name", "Model"),
    Column("measured_us", "Measured ms", ",.2f", 1e3),
    Column("before_us", "Before ms", ",.2f", 1e3),
    Column("fitted_us", "Fitted ms", ",.2f", 1e3),
    Column("after_us", "Held out ms", ",.2f", 1e3),
)
_UNUSED_COLUMNS = (Column("file", "File"), Column("line", "Line", "d"), Column("name", "What"), Column("reason", "Why"))


def profile_rows(profile: Profile) -> list[TableRow]:
    """For CSV: the matched layers, then the other rows with their reason."""
    matched = [layer.to_dict() | {"rows": " ".join(map(str, layer.rows)), "reason": None} for layer in profile.layers]
    keys = ("subgraph", "tensor", "measured_us", "reason")
    return [*matched, *({"rows": str(row.row)} | {key: getattr(row, key) for key in keys} for row in profile.unmatched)]


def print_profile(profile: Profile) -> None:
    several = any(item.subgraph for items in (profile.layers, profile.unmatched) for item in items)

    def label(subgraph: int, rows: Iterable[int]) -> str:
        return (f"{subgraph}:" if several else "") + "+".join(map(str, rows))

    shown = {
        layer.estimate.name: layer.to_dict()
        | {
            "rows": label(layer.subgraph, layer.rows),
            "name": shortened(layer.estimate.name, _NAME_WIDTH),
            "kernel_share": layer.kernel_us and layer.measured_us and layer.kernel_us / layer.measured_us,
            "bound": layer.estimate.bound,
        }
        for layer in profile.layers
    }
    if shown:
        print_table(_LAYER_COLUMNS, shown.values())
        print_line()
    if profile.unmatched:
        rows = [
            asdict(row) | {"rows": label(row.subgraph, [row.row]), "tensor": row.tensor and shortened(row.tensor, 22)}
            for row in profile.unmatched
        ]
        print_table(_UNMATCHED_COLUMNS, rows, title=f"{counted(len(rows), 'row')} not matched to the model")
        print_line()
    if slow := profile.slow_layers:
        title = f"{counted(len(slow), 'layer')} at {SLOW_RATIO:g} times the predicted time or more"
        title += f"; the worst {_MOST_SLOW_LAYERS}" if len(slow) > _MOST_SLOW_LAYERS else ""
        print_table(_SLOW_COLUMNS, [shown[layer.estimate.name] for layer in slow[:_MOST_SLOW_LAYERS]], title=title)
        print_line()
    _print_totals(profile)


def _print_totals(profile: Profile) -> None:
    estimate, ratio = profile.estimate, profile.median_ratio
    calls = f", the median of {counted(profile.calls - 1, 'inference')} after the first" if profile.calls > 1 else ""
    print_paragraph(f"{time_text(profile.measured_us)} for all the layers in the log{calls}", "Measured   ")
    at_least = "" if estimate.complete else "at least "
    likely = "likely {} to {}".format(*map(time_text, profile.predicted_interval_us))
    print_paragraph(f"{at_least}{time_text(profile.predicted_us)} on {estimate.target} ({likely})", "Predicted  ")
    if on_arm := [layer.name for layer in profile.arm_layers]:
        about = f"{counted(len(on_arm), 'layer')}, predicted at {time_text(estimate.arm_time_us)}"
        print_paragraph(
            f"{about}, left out of both totals since TIDL does not log them: {listed(on_arm)}", "Arm cores  "
        )
    if ratio is None:
        return
    if profile.unmatched or profile.unmeasured:
        measured = time_text(sum(layer.measured_us for layer in profile.layers))
        predicted = time_text(sum(layer.predicted_us for layer in profile.layers))
        print_paragraph(
            f"{measured} against {predicted} predicted, in {counted(len(profile.layers), 'layer')}", "Matched    "
        )
    verdict = f"the median layer takes {ratio:.2f} times its predicted time"
    verdict += "." if profile.slow_layers else ", and none stands out as slow."
    if not 1 / SLOW_RATIO < ratio < SLOW_RATIO:
        verdict += " Most layers are off: check --target, --bits and the clock, or fit them with `mmasim calibrate`."
    print_paragraph(verdict, "Layers     ")
    if missing := [layer.name for layer in profile.unmeasured]:
        print_paragraph(f"{counted(len(missing), 'layer')} of the model: {listed(missing)}", "Not in log ")


def print_calibration(calibration: "Calibration") -> None:
    changes = [row | {"change": row["after"] / row["before"] - 1} for row in calibration.constants]
    if moved := [row for row in changes if abs(row["change"]) >= _NOTABLE_CHANGE]:
        print_table(
            _CONSTANT_COLUMNS, moved, title=f"Cost model constants that changed by {_NOTABLE_CHANGE:.0%} or more"
        )
        print_line()
    if models := [time for time in calibration.times if time.is_whole_model]:
        print_table(_MODEL_COLUMNS, [asdict(time) | {"name": shortened(time.name, _NAME_WIDTH)} for time in models])
        print_line()
    if calibration.unused:
        rows = [asdict(row) | {"file": shortened(row.file, 20)} for row in calibration.unused]
        print_table(_UNUSED_COLUMNS, rows, title=f"{counted(len(rows), 'row')} not used")
        print_line()
    print_line(f"Median error over {counted(len(calibration.times), 'measured time')}")
    print_line(f"  before  {calibration.error_before:6.1%}  with the constants of {calibration.base.name}")
    print_line(f"  after   {calibration.error_after:6.1%}  cross-validated: on times that were held out of the fit")
