"""The times of a table that has one estimate a row: `compare`, `sweep` and `search` show them alike."""

from collections.abc import Iterator, Sequence

from mma_sim.reports.phrases import interval_text_ms
from mma_sim.reports.tables import Column, TableRow

ARM_COLUMN = Column("arm_time_us", "Arm ms", ",.2f", 1e3)


def time_columns(rows: Sequence[TableRow]) -> list[Column]:
    """For rows of an estimate's totals, with `time_cells` added."""
    timings = {row["timing"] for row in rows}
    busy = timings.pop().capitalize() if len(timings) == 1 else "C7x"
    return [
        Column("latency_text", "Latency ms", "s"),
        Column("interval_text", "Likely", "s"),
        Column("busy_text", f"{busy} ms", "s"),
        *([ARM_COLUMN] if any(row["arm_time_us"] for row in rows) else []),
    ]


def time_cells(row: TableRow) -> dict[str, str | None]:
    at_least = "" if row["complete"] else ">= "
    return {
        "latency_text": f"{at_least}{row['call_time_us'] / 1e3:,.2f}",
        "interval_text": interval_text_ms(row["call_time_interval_us"]) if row["complete"] else None,
        "busy_text": f"{at_least}{row['busy_time_us'] / 1e3:,.2f}",
    }


def time_notes(rows: Sequence[TableRow]) -> Iterator[str]:
    """What the marks in the table mean."""
    if not all(row["complete"] for row in rows):
        yield ">= marks a time that may be higher: an operator has no cost model. `mmasim estimate` names it."
    if blocked := sum(bool(row.get("file_problems")) for row in rows):
        where = "" if blocked == len(rows) else f" in {blocked} of these {len(rows)} rows"
        yield f"TIDL cannot compile the file as it is{where}; `mmasim estimate` gives the cause and the remedy."
    if any(row.get("detection_layer_assumed") for row in rows):
        yield "TIDL's detection layer is assumed where boxes are decoded; --no-detection-layer keeps those nodes."
    if any("(close)" in (row.get("verdict") or "") for row in rows):
        yield "(close) marks a limit inside the likely range of a time, so a board could give the other verdict."
