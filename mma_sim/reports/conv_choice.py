"""The choice of a convolution's form, for the terminal."""

from mma_sim.analysis.conv_choice import FORM_TITLES, ConvPlan, FormComparison
from mma_sim.reports.findings import print_lower_bound
from mma_sim.reports.phrases import counted, scaled, time_text
from mma_sim.reports.summary import title
from mma_sim.reports.tables import Column, print_line, print_paragraph, print_table, shortened_to_screen

_SITE_COLUMNS = (
    Column("layer", "Layer"),
    Column("size", "Input"),
    Column("channels", "Channels"),
    Column("window", "Kernel"),
    Column("standard_time_us", "Standard us", ",.1f"),
    Column("dsc_time_us", "DSC us", ",.1f"),
    Column("choice", "Choice"),
)


def print_forms(forms: FormComparison) -> None:
    shape, standard = forms.choice.shape, forms.choice.standard
    print_line(
        f"3x3 convolution at {shape.size}, {shape.channels} to {shape.out_channels} channels, stride {shape.stride}, "
        f"on {standard.target}, {standard.bits}-bit"
    )
    print_line()
    columns = (
        Column("title", "Form"),
        Column("steps", "Layers"),
        Column("time_us", "Time us", ",.1f"),
        Column("macs", "MACs M", ",.1f", 1e6),
        Column("utilisation", "MMA", ".0%"),
        Column("layers_per_budget", f"In {forms.budget_ms:g} ms", ",d"),
    )
    steps = {form: ", ".join(layer.name for layer in item.layers) for form, item in forms.candidates.items()}
    print_table(
        columns, [{**row, "title": FORM_TITLES[row["form"]], "steps": steps[row["form"]]} for row in forms.rows()]
    )
    print_line()
    print_paragraph(f"{FORM_TITLES[forms.decision]}: {forms.reason}.", "Choose ")
    for form, estimate in forms.candidates.items():
        if causes := [refusal.reason for layer in estimate.layers for refusal in layer.fallbacks]:
            print_paragraph(f"The {FORM_TITLES[form]} time is a lower bound, as TIDL refuses a layer: {causes[0]}")


def print_plan(plan: ConvPlan) -> None:
    before, after = plan.before, plan.after
    print_line(title(before))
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
        if item.choice.standard.complete != item.choice.dsc.complete:
            choice += "*"
        rows.append(row | {"layer": row["layers"][0], "channels": channels, "window": window, "choice": choice})
    print_table(_SITE_COLUMNS, shortened_to_screen(_SITE_COLUMNS, rows, "layer"))
    if any(row["choice"].endswith("*") for row in rows):
        print_line("* TIDL would leave the other form to the Arm cores.")
    print_lower_bound(before)
    print_line()
    print_line(f"The rule: a DSC only where it saves at least {100 * plan.min_saving:g}% of the standard form's time.")
    changed = [item.decision for item in plan.sites if item.changes]
    if not changed:
        print_line(f"Nothing to change in {counted(len(plan.sites), 'eligible layer')}.")
        return
    effect = f"{'saves' if plan.saving_us >= 0 else 'costs'} {time_text(abs(plan.saving_us))}"
    print_paragraph(
        f"Changing {len(changed):,} of {counted(len(plan.sites), 'eligible layer')} ({changed.count('dsc'):,} to DSC, "
        f"{changed.count('standard'):,} to standard) {effect} ({abs(plan.saving_us) / before.time_us:.1%}): "
        f"{time_text(before.time_us)} becomes {time_text(after.time_us)}, and {scaled(before.parameters)} parameters "
        f"become {scaled(after.parameters)}. The changed network needs training again."
    )
