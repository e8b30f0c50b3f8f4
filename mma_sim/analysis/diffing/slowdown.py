"""How much slower a changed network may be, as people type it."""

import re
from typing import NamedTuple

from mma_sim.errors import InputError

_LIMIT = re.compile(r"\+?\s*((?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)\s*(%|percent|pct|x|×|ms|us|µs|μs|)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_MICROSECONDS = {"ms": 1e3, "us": 1, "µs": 1, "μs": 1}
# A bare number below these is a share, as in other options, and one above them a percentage. 0.5 or 1.05 can be either.
_AMBIGUOUS = (0.5, 2)
_LARGEST = 1e9


class SlowdownLimit(NamedTuple):
    """One of the two is None."""

    share: float | None = None  # of the old latency
    time_us: float | None = None

    def allowed_us(self, old_latency_us: float) -> float:
        return old_latency_us * self.share if self.share is not None else self.time_us or 0.0

    def __str__(self) -> str:
        return f"{100 * self.share:g}%" if self.share is not None else f"{(self.time_us or 0) / 1e3:g} ms"


def slowdown_limit(value: object) -> SlowdownLimit:
    """`5%`, `5`, `0.05` and `1.05x` are the same limit. `0.5ms` and `500us` are a limit in time."""
    match = _LIMIT.fullmatch(str(value).strip().lower())
    if not match or (number := float(match[1].replace(",", "."))) > _LARGEST:
        raise InputError(f"the largest slowdown must be zero or more, such as 5%, 1.05x or 0.5ms, not {value!r}")
    digits, unit = match.groups()
    if _THOUSANDS.fullmatch(digits):
        raise InputError(f"write the largest slowdown without a comma: {digits} could be a decimal or thousands")
    if unit in _MICROSECONDS:
        return SlowdownLimit(time_us=number * _MICROSECONDS[unit])
    if unit in ("x", "×"):
        if number < 1:
            raise InputError(f"a slowdown as a factor must be at least 1x, not {value!r}")
        return SlowdownLimit(share=round(number - 1, 12))
    if not unit and _AMBIGUOUS[0] <= number < _AMBIGUOUS[1]:
        other = f"{number:g}x" if number > 1 else f"{100 * number:g}%"
        raise InputError(f"give the largest slowdown a unit: {digits} could mean {number:g}% or {other}")
    return SlowdownLimit(share=number / 100 if unit or number >= _AMBIGUOUS[1] else number)
