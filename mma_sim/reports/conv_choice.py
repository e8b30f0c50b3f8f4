"""The choice of a convolution's form, for the terminal."""

from mma_sim.analysis.conv_choice import FormComparison, NetworkFormChoices
from mma_sim.cost_models.conv_forms import ConvChoice
from mma_sim.reports.findings import file_problem_lines, finding_lines
from mma_sim.reports.phrases import counted, scaled, time_text
from mma_sim.reports.summary import title
from mma_sim.reports.tables import Column, print_line, print_lines, print_paragraph, print_table

FORM_TITLES = {"standard": "standard", "dsc": "separable", "idsc": "inverted", "cp": "factorised"}
# Each with its short name in the MMANet paper, which is its key in JSON.
FORM_MEANINGS = {
    "standard": "one 3x3",
    "dsc": "depthwise 3x3, then 1x1 (DSC)",
    "idsc": "1x1, then depthwise 3x3 (IDSC)",
    "cp": "depthwise 1x3, 1x1, depthwise 3x1, 1x1 (CP)",
}

_LAYER_COLUMNS = (
    Column("size", "Input"),
    Column("channels", "Channels"),
    Column("window", "Kernel"),
    Column("standard", "Standard us", "s"),
    Column("dsc", "Separable us", "s"),
    Column("choice", "Choice"),
    Column("layer", "Layer"),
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
        Column("macs", "MACs M", ",.1f", 1e6),
        Column("utilisation", "MMA use", ".0%"),
        Column("time_us", "Simulator us", ",.1f"),
        Column("layers_per_budget", f"Fit in {forms.budget_ms:g} ms", ",d"),
        Column("board_time_us", "Board us", ",.1f"),
        Column("board_layers_per_budget", f"Fit in {forms.budget_ms:g} ms", ",d"),
    )
    print_table(columns, [{**row, "title": FORM_TITLES[row["form"]]} for row in forms.rows()])
    print_form_meanings()
    print_line()
    print_paragraph(f"{FORM_TITLES[forms.decision]}: {forms.reason}.", "Choose ")
    print_paragraph(f"On a board, which takes time to start each layer, {_board_text(forms.choice)}.")
    for form, estimate in forms.candidates.items():
        if causes := [finding.constraint for layer in estimate.layers for finding in layer.fallbacks]:
            name = FORM_TITLES[form]
            print_paragraph(
                f"The {name} form is timed on the C7x, but TIDL would run it on the Arm cores: {causes[0]}."
            )


def print_form_meanings() -> None:
    width = max(map(len, FORM_TITLES.values()))
    print_lines(["", *(f"{FORM_TITLES[form]:<{width}}  {meaning}" for form, meaning in FORM_MEANINGS.items())])


def _board_text(choice: ConvChoice) -> str:
    if choice.board_saving <= 0:
        return f"the separable form is {abs(choice.board_saving):.1%} slower"
    return f"the separable form saves {choice.board_saving:.1%}"


def print_choices(choices: NetworkFormChoices) -> None:
    before, after = choices.before, choices.after
    print_line(title(before))
    if problems := file_problem_lines(before):
        print_lines(["", *problems])
    print_line()
    if not choices.sites:
        print_line("No layer is eligible: there is no square convolution above 1x1, standard or separable.")
        return
    rows = []
    for item in choices.sites:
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
    print_table(_LAYER_COLUMNS, rows)
    print_line("Times are those of TI's simulator, with a board's in brackets. s is the stride, and d the dilation.")
    if any(row["choice"].endswith("*") for row in rows):
        print_line("* TIDL would leave the other form to the Arm cores.")
    if findings := finding_lines(before, in_full=False):
        print_lines(["", *findings])
    print_line()
    print_paragraph(
        "A separable convolution is a depthwise one, then a 1x1. A standard one can learn more, so it is chosen unless "
        f"the separable one saves {100 * choices.min_saving:g}% of the simulator time."
    )
    changed = [item.decision for item in choices.sites if item.changes]
    if not changed:
        print_line(f"Nothing to change in {counted(len(choices.sites), 'convolution')}.")
        return
    effect = f"{'saves' if choices.saving_us >= 0 else 'costs'} {time_text(abs(choices.saving_us))} of simulator time"
    print_paragraph(
        f"Changing {len(changed):,} of {counted(len(choices.sites), 'convolution')} "
        f"({changed.count('dsc'):,} to separable, {changed.count('standard'):,} to standard) {effect}. "
        "The changed network needs training again."
    )
    print_line()
    times_us = {"Simulator time": "time_us", "Board time": "board_time_us", "Latency": "call_time_us"}
    changes = [
        {"figure": name, "before": time_text(getattr(before, key)), "after": time_text(getattr(after, key))}
        for name, key in times_us.items()
    ]
    changes.append({"figure": "Parameters", "before": scaled(before.parameters), "after": scaled(after.parameters)})
    print_table((Column("figure", ""), Column("before", "Before", "s"), Column("after", "After", "s")), changes)
