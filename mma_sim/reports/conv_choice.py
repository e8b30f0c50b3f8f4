"""The choice of a convolution's form, for the terminal."""

from mma_sim.analysis.conv_choice import FORM_TITLES, ConvPlan, FormComparison
from mma_sim.cost_models.conv_forms import ConvChoice
from mma_sim.reports.findings import file_problem_lines, finding_lines
from mma_sim.reports.phrases import counted, scaled, time_text
from mma_sim.reports.summary import title
from mma_sim.reports.tables import Column, print_line, print_lines, print_paragraph, print_table, shortened_to_screen

_SITE_COLUMNS = (
    Column("layer", "Layer"),
    Column("size", "Input"),
    Column("channels", "Channels"),
    Column("window", "Kernel"),
    Column("standard", "Standard us", "s"),
    Column("dsc", "DSC us", "s"),
    Column("choice", "Choice"),
)


def print_forms(forms: FormComparison) -> None:
    shape, standard = forms.choice.shape, forms.choice.standard
    print_line(
        f"3x3 convolution at {shape.size}, {shape.channels} to {shape.out_channels} channels, stride {shape.stride}, "
        f"on {standard.target}, {standard.bits}-bit, TIDL {standard.tidl}"
    )
    print_line()
    columns = (
        Column("title", "Form"),
        Column("steps", "Layers"),
        Column("macs", "MACs M", ",.1f", 1e6),
        Column("utilisation", "MMA", ".0%"),
        Column("time_us", "Simulator us", ",.1f"),
        Column("layers_per_budget", f"In {forms.budget_ms:g} ms", ",d"),
        Column("board_time_us", "Board us", ",.1f"),
        Column("board_layers_per_budget", f"In {forms.budget_ms:g} ms", ",d"),
    )
    steps = {
        form: ", ".join(_step_text(layer.name) for layer in item.layers) for form, item in forms.candidates.items()
    }
    print_table(
        columns, [{**row, "title": FORM_TITLES[row["form"]], "steps": steps[row["form"]]} for row in forms.rows()]
    )
    print_line()
    print_paragraph(f"{FORM_TITLES[forms.decision]}: {forms.reason}.", "Choose ")
    print_paragraph(f"That is the MMANet paper's rule. On a board {_board_text(forms.choice)}.")
    for form, estimate in forms.candidates.items():
        if causes := [refusal.reason for layer in estimate.layers for refusal in layer.fallbacks]:
            print_paragraph(f"The {FORM_TITLES[form]} form is timed on the C7x, but would fall back: {causes[0]}")


def _step_text(name: str) -> str:
    return name.removeprefix("first ").replace("depthwise", "DW")


def _board_text(choice: ConvChoice) -> str:
    if choice.board_saving <= 0:
        return f"a DSC is {abs(choice.board_saving):.1%} slower"
    return f"a DSC saves {choice.board_saving:.1%}"


def print_plan(plan: ConvPlan) -> None:
    before, after = plan.before, plan.after
    print_line(title(before))
    if problems := file_problem_lines(before):
        print_lines(["", *problems])
    print_line()
    if not plan.sites:
        print_line("No layer is eligible: that takes a square, ungrouped convolution above 1x1, or a DSC.")
        return
    rows = []
    for item in plan.sites:
        row, shape = item.to_dict(), item.site.shape
        window = f"{shape.kernel}x{shape.kernel}" + "".join(
            f" {letter}{step}" for letter, step in (("s", shape.stride), ("d", shape.dilation)) if step > 1
        )
        choice = f"{'CHANGE to' if item.changes else 'keep'} {FORM_TITLES[row['decision']]}"
        channels = f"{shape.channels} to {shape.out_channels}"
        if item.choice.standard.offloads_whole != item.choice.dsc.offloads_whole:
            choice += "*"
        times = {
            form: f"{row[f'{form}_time_us']:,.0f} ({row[f'{form}_board_time_us']:,.0f})" for form in ("standard", "dsc")
        }
        rows.append(row | times | {"layer": row["layers"][0], "channels": channels, "window": window, "choice": choice})
    print_table(_SITE_COLUMNS, shortened_to_screen(_SITE_COLUMNS, rows, "layer"))
    print_line("Times are the simulator's, with a board's in brackets.")
    if any(row["choice"].endswith("*") for row in rows):
        print_line("* TIDL would leave the other form to the Arm cores.")
    if findings := finding_lines(before, in_full=False):
        print_lines(["", *findings])
    print_line()
    print_line(f"The rule: a DSC only where it saves at least {100 * plan.min_saving:g}% of the simulator time.")
    changed = [item.decision for item in plan.sites if item.changes]
    if not changed:
        print_line(f"Nothing to change in {counted(len(plan.sites), 'eligible layer')}.")
        return
    effect = f"{'saves' if plan.saving_us >= 0 else 'costs'} {time_text(abs(plan.saving_us))} of simulator time"
    print_paragraph(
        f"Changing {len(changed):,} of {counted(len(plan.sites), 'eligible layer')} ({changed.count('dsc'):,} to DSC, "
        f"{changed.count('standard'):,} to standard) {effect}. The changed network needs training again."
    )
    print_line()
    times_us = {"Simulator time": "time_us", "Board time": "board_time_us", "Latency": "call_time_us"}
    changes = [
        {"figure": name, "before": time_text(getattr(before, key)), "after": time_text(getattr(after, key))}
        for name, key in times_us.items()
    ]
    changes.append({"figure": "Parameters", "before": scaled(before.parameters), "after": scaled(after.parameters)})
    print_table((Column("figure", ""), Column("before", "Before", "s"), Column("after", "After", "s")), changes)
