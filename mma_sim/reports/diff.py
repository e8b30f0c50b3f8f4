"""A diff for the terminal, and as Markdown. Both are laid out from one list of blocks, so they say the same."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from mma_sim.analysis.diffing.layer_diffs import SAME_TIME_US
from mma_sim.analysis.diffing.results import COPIES, ModelDiff
from mma_sim.analysis.fallback_causes import FallbackCause
from mma_sim.cost_models.results import Estimate
from mma_sim.reports.markdown import code_span, escaped, table_lines
from mma_sim.reports.phrases import counted, listed, shortened, time_text
from mma_sim.reports.tables import Column, TableRow, print_line, print_lines, print_paragraph, print_table
from mma_sim.reports.text import shape_text
from mma_sim.targets import BYTES_PER_KB

_MOST_ROWS = 10
_MOST_CAUSES = 5
_STATUSES = ("changed", "added", "removed", "unchanged")

_TOTAL_COLUMNS = (
    Column("title", ""),
    Column("old", "Old", "s"),
    Column("new", "New", "s"),
    Column("change", "Change", "s"),
    Column("share", "", "s"),
)
_TIME_COLUMNS = (
    Column("old_time_us", "Old us", ",.1f"),
    Column("new_time_us", "New us", ",.1f"),
    Column("change_us", "Change us", "+z,.1f"),
)


class _Total(NamedTuple):
    title: str
    value: Callable[[Estimate], float]
    decimals: int = 0
    is_always_shown: bool = False  # or only if it changed


_TOTALS = (
    _Total("Latency, ms", lambda estimate: estimate.call_time_us / 1e3, 2, is_always_shown=True),
    _Total("  C7x (board time)", lambda estimate: estimate.board_time_us / 1e3, 2, is_always_shown=True),
    _Total("  Arm cores", lambda estimate: estimate.arm_time_us / 1e3, 2),
    _Total("  copies", lambda estimate: estimate.copy_time_us / 1e3, 2),
    _Total("Simulator time, ms", lambda estimate: estimate.time_us / 1e3 * (estimate.timing == "simulator"), 2),
    _Total("Weights, kB", lambda estimate: estimate.weight_bytes / BYTES_PER_KB, is_always_shown=True),
    _Total("Parameters, M", lambda estimate: estimate.parameters / 1e6, 2),
    _Total("MACs, G", lambda estimate: estimate.macs / 1e9, 2),
    _Total("L3 peak, kB", lambda estimate: estimate.l3_peak_bytes / BYTES_PER_KB),
    _Total("Layers on the Arm cores", lambda estimate: sum(each.on_arm for each in estimate.layers), 0, True),
    _Total("Subgraphs", lambda estimate: estimate.subgraph_count),
)


class _Style(NamedTuple):
    """How a format keeps text as text."""

    name: Callable[[str], str]  # for the user's: names, operators and what a file says
    sentence: Callable[[str], str]  # for the project's own
    name_width: int
    indent: str


class _Block(NamedTuple):
    """A sentence, and any list or table under it."""

    text: str = ""
    items: Sequence[str] = ()
    columns: Sequence[Column] = ()
    rows: Sequence[TableRow] = ()


_TERMINAL = _Style(str, str, 32, "  ")
_MARKDOWN = _Style(code_span, escaped, 80, "&emsp;")


def print_diff(diff: ModelDiff, *, depth: int | None = None, in_full: bool = False) -> None:
    """The layers or, with a `depth`, the submodules: the largest changes, or all of them `in_full`."""
    print_paragraph(_title(diff, _TERMINAL))
    for block in [*_blocks(diff, _TERMINAL, depth, in_full), _Block(verdict_text(diff))]:
        print_line()
        if block.text:
            print_paragraph(block.text)
        for item in block.items:
            print_paragraph(item, "  - ")
        if block.columns:
            print_table(block.columns, block.rows)


def print_diff_markdown(diff: ModelDiff, *, depth: int | None = None, in_full: bool = False) -> None:
    """The same, with the verdict first."""
    lines = [f"### {verdict_text(diff)}", "", _title(diff, _MARKDOWN)]
    for block in _blocks(diff, _MARKDOWN, depth, in_full):
        table = table_lines(block.columns, block.rows) if block.columns else []
        for part in ([block.text], [f"- {item}" for item in block.items], table):
            lines += ["", *part] if any(part) else []
    print_lines(lines)


def verdict_text(diff: ModelDiff) -> str:
    """What happened to the latency, and whether any limit allows it. It holds none of the user's text."""
    if abs(diff.change_us) < SAME_TIME_US:
        change = "is unchanged"
    else:
        share = "" if diff.slowdown is None else f" ({_share_text(diff)})"
        change = f"{'rises' if diff.change_us > 0 else 'falls'} by {time_text(abs(diff.change_us))}{share}"
    limit = f"the limit of +{diff.max_slowdown}"
    return {
        None: f"The latency {change}.",
        "pass": f"PASS: the latency {change}, within {limit}.",
        "fail": f"FAIL: the latency {change}, over {limit}.",
        "unproven": f"UNPROVEN: the latency {change}, but layers with no cost model may take it over {limit}.",
    }[diff.verdict]


def _share_text(diff: ModelDiff) -> str:
    """With enough digits to tell it from zero and from the limit."""
    percent = 100 * (diff.slowdown or 0)
    limit = 100 * ((diff.max_slowdown and diff.max_slowdown.share) or 0)
    decimals = next((count for count in range(1, 6) if round(percent, count) not in (0, round(limit, count))), 1)
    return f"{percent:+,.{decimals}f}%"


def _title(diff: ModelDiff, style: _Style) -> str:
    def settings(estimate: Estimate) -> list[str]:
        shapes = listed([shape_text(tensor.shape) for tensor in estimate.graph.inputs])
        release = estimate.deployment.release.title
        return [f"on {style.name(estimate.target)}", f"{estimate.bits}-bit", f"input {shapes}", release]

    pairs = list(zip(settings(diff.old), settings(diff.new), strict=True))
    sides = []
    for side, name in enumerate((diff.old_name, diff.new_name)):
        own = ", ".join(pair[side] for pair in pairs if pair[0] != pair[1])
        sides.append(style.name(name) + (f" ({own})" if own else ""))
    return ", ".join([f"From {sides[0]} to {sides[1]}", *(old for old, new in pairs if old == new)])


def _blocks(diff: ModelDiff, style: _Style, depth: int | None, in_full: bool) -> Iterator[_Block]:
    yield _Block(columns=_TOTAL_COLUMNS, rows=list(_total_rows(diff, style)))
    fallbacks = {"New CPU fallbacks:": diff.new_fallbacks, "CPU fallbacks that are gone:": diff.fixed_fallbacks}
    for heading, causes in fallbacks.items():
        if causes:
            shown = causes if in_full else causes[:_MOST_CAUSES]
            rest = [f"and {counted(len(causes) - len(shown), 'other cause')}"] if len(shown) < len(causes) else []
            yield _Block(heading, [*(_cause_text(cause, style) for cause in shown), *rest])
    yield _changes_block(diff, style, depth, in_full)
    yield from map(_Block, _notes(diff, style))


def _total_rows(diff: ModelDiff, style: _Style) -> Iterator[TableRow]:
    for total in _TOTALS:
        old, new = total.value(diff.old), total.value(diff.new)
        is_part = total.title.startswith(" ")  # the parts of the latency add up to it
        if total.is_always_shown or old != new or (is_part and old):
            number = f",.{total.decimals}f"
            yield {
                "title": style.indent * is_part + total.title.strip(),
                "old": format(old, number),
                "new": format(new, number),
                "change": format(new - old, f"+{number}") if old != new else "0",
                "share": f"{new / old - 1:+,.1%}" if old and old != new and not is_part else "",
            }


def _cause_text(cause: FallbackCause, style: _Style) -> str:
    operators = listed([style.name(shortened(op, style.name_width)) for op in cause.operators], 3)
    nodes = listed([style.name(shortened(finding.node, style.name_width)) for finding in cause.findings], 2)
    return f"{operators} ({nodes}; {time_text(cause.arm_time_us)}): {style.sentence(cause.constraint)}"


def _changes_block(diff: ModelDiff, style: _Style, depth: int | None, in_full: bool) -> _Block:
    """A table whose rows add up to the latency."""
    noun = "layer" if depth is None else "submodule"
    *rows, copies = diff.rows(depth)
    counts = Counter(row["status"] for row in rows)
    parts = [f"{counts[status]:,} {status}" for status in _STATUSES if counts[status]]
    text = f"{noun.capitalize()}s: {', '.join(parts) or 'none'}."
    if not (shown := [row for row in rows if row["status"] != "unchanged"]):
        return _Block(text)
    if not in_full:
        text += " The largest changes (--all lists all):" if len(shown) > _MOST_ROWS else ""
        shown = sorted(shown, key=lambda row: -abs(row["change_us"]))[:_MOST_ROWS]
    listed_ids = set(map(id, shown))
    others = [row for row in rows if id(row) not in listed_ids]
    table = [
        *(_change_row(row, style, in_full) for row in shown),
        *([_sum_row(counted(len(others), f"other {noun}"), others)] if others else []),
        _sum_row(COPIES, [copies]),
        _sum_row("Latency", [*rows, copies]),
    ]
    columns = (Column("name", noun.capitalize()), *_TIME_COLUMNS, Column("what", "What changed"))
    return _Block(text, columns=columns, rows=table)


def _change_row(row: TableRow, style: _Style, in_full: bool) -> TableRow:
    status, old_name, new_name, is_layer = row["status"], row["old_name"], row["new_name"], "op" in row
    name = old_name if new_name is None else new_name
    if not in_full and len(name) > style.name_width:
        # PyTorch's older exporter writes /blocks/blocks.3/conv/Conv, whose middle matters most.
        name = shortened((name.startswith("/") and row.get("module_path")) or name, style.name_width)
    if status == "changed":
        differences = row["differences"] if in_full else _first_that_fit(row["differences"], style.name_width)
        what = [style.name(text) if is_layer else text for text in differences] or ["its time only"]
    else:
        what = [f"{style.name(row['op'])} {status}" if is_layer else status]
    if in_full and status == "changed" and old_name and old_name != new_name:
        what.append(f"was {style.name(old_name)}")
    return {
        "name": style.name(name) if name else "(top level)",
        "old_time_us": None if status == "added" else row["old_time_us"],
        "new_time_us": None if status == "removed" else row["new_time_us"],
        "change_us": row["change_us"],
        "what": ", ".join(what),
    }


def _first_that_fit(texts: Sequence[str], width: int) -> list[str]:
    """At least one of `texts`."""
    count = max((count for count in range(len(texts) + 1) if len(", ".join(texts[:count])) <= width), default=0)
    return [shortened(text, width) for text in texts[: count or 1]]


def _sum_row(title: str, rows: Sequence[TableRow]) -> TableRow:
    return {"name": title, "what": "", **{column.key: sum(row[column.key] for row in rows) for column in _TIME_COLUMNS}}


def _notes(diff: ModelDiff, style: _Style) -> Iterator[str]:
    for side, estimate in (("old", diff.old), ("new", diff.new)):
        if operators := [style.name(op) for op in dict.fromkeys(layer.op for layer in estimate.incomplete_layers)]:
            yield (
                f"The {side} latency may be higher: mmasim has no cost model for {listed(operators)}. "
                "Give measured times with --arm-time-us."
            )
    old_problems = {each.problem for each in diff.old.plan.file_problems}
    for each in diff.new.plan.file_problems:
        either = "either file" if each.problem in old_problems else "the new file"
        yield f"TIDL cannot compile {either} as it is: {style.name(each.problem)}."
    if diff.old.detection_layer_assumed != diff.new.detection_layer_assumed:
        side = "new" if diff.new.detection_layer_assumed else "old"
        yield f"TIDL's detection layer is assumed to decode the boxes of the {side} model only."
