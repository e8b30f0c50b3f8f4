"""The report: one HTML file that holds its data, style and scripts, and asks the network for nothing."""

import re
from base64 import b64encode
from hashlib import sha256
from pathlib import Path
from typing import Unpack

from mma_sim import __version__
from mma_sim.analysis.advice import advise
from mma_sim.analysis.advice.results import Advice
from mma_sim.analysis.budgets import Budget, asked_for
from mma_sim.analysis.verdicts import check
from mma_sim.cost_models.results import Estimate
from mma_sim.files import PathLike, check_output, write_text
from mma_sim.models import Model, Settings, as_estimate
from mma_sim.reports.findings import offload_findings
from mma_sim.reports.page import sections
from mma_sim.reports.page.chart_data import chart_data
from mma_sim.reports.phrases import capitalised, kb_text
from mma_sim.reports.summary import summarise
from mma_sim.reports.text import printable

_FOLDER = Path(__file__).parent
# They run as one script, so each may use what those before it define.
_SCRIPTS = ("common.js", "timeline.js", "roofline.js", "filters.js", "table.js", "graph.js", "cards.js", "details.js")


def report(
    model: "Estimate | Model", path: PathLike, budget: Budget | None = None, **settings: Unpack[Settings]
) -> None:
    """Write the HTML report on `model`. With a `budget`, it has a verdict."""
    estimate, budget = as_estimate(model, **settings), asked_for(budget)
    check_output(path)
    write_page(advise(estimate, budget if budget and budget.limits_time else None), path, budget)


def write_page(advice: Advice, path: PathLike, budget: Budget | None) -> None:
    """The report on the estimate that `advice` is about."""
    inputs = [*advice.estimate.graph.source_files, *advice.estimate.deployment.target.source_files]
    inputs += budget.source_files if budget else ()
    write_text(path, _page_text(advice, budget), inputs)


def _page_text(advice: Advice, budget: Budget | None) -> str:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {"micro": _with_micro_sign, "state": sections.state_of, "capitalised": capitalised}
    style, script = _source("page.css"), "\n".join(['"use strict";', *map(_source, _SCRIPTS)])
    estimate = advice.estimate
    offload = offload_findings(estimate)
    fallbacks = _by_id("fallback", sections.rule_cards(estimate, offload.fallbacks))
    warnings = _by_id("warning", sections.rule_cards(estimate, offload.warnings))
    changes = _by_id("advice", sections.advice_cards(advice, budget))
    return environment.from_string(_source("page.html")).render(
        version=__version__,
        style=style,
        script=script,
        style_digest=_digest(style),
        script_digest=_digest(script),
        estimate=estimate,
        target=estimate.deployment.target,
        summary=summarise(estimate),
        offload=offload,
        verdict=sections.verdict_section(check(estimate, budget)) if budget else None,
        fallbacks=fallbacks,
        warnings=warnings,
        advice=changes,
        has_plan=bool(advice.plan and advice.plan.sites),
        overflowing_count=sum(layer.overflow_bytes > 0 for layer in estimate.layers),
        overflow=kb_text(estimate.l3_overflow_bytes),
        data=chart_data(estimate, changes | fallbacks | warnings),
    )


def _by_id(prefix: str, cards: list[sections.Card]) -> dict[str, sections.Card]:
    return {f"{prefix}-{number}": card for number, card in enumerate(cards, 1)}


def _with_micro_sign(figure: str) -> str:
    return re.sub(r"(?<=\d) us\b", " µs", figure)


def _source(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    """As a content security policy names an inline script or style: the browser then runs that text and no other."""
    return "sha256-" + b64encode(sha256(text.encode()).digest()).decode()
