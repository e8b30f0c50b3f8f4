"""Figures and lists as they read in a sentence."""

from collections.abc import Sequence

from mma_sim.targets import BYTES_PER_KB


def time_text(time_us: float) -> str:
    return f"{time_us / 1e3:,.2f} ms" if abs(time_us) >= 1e3 else f"{time_us:.1f} us"


def interval_text(time_us: float, interval_us: Sequence[float]) -> str:
    """`9.3 to 12.1`, in the unit that `time_text` gives `time_us`."""
    if time_us < 1e3:
        return " to ".join(f"{end_us:,.0f}" for end_us in interval_us)
    return interval_text_ms(interval_us)


def interval_text_ms(interval_us: Sequence[float]) -> str:
    low_ms, high_ms = (end_us / 1e3 for end_us in interval_us)
    decimals = 3 if high_ms < 0.1 else 2 if high_ms < 10 else 1 if high_ms < 100 else 0
    return f"{low_ms:,.{decimals}f} to {high_ms:,.{decimals}f}"


def likely_text(time_us: float, interval_us: Sequence[float], complete: bool = True) -> str:
    """`10.50 ms (likely 9.3 to 12.1)`. A lower bound has no interval."""
    if not complete:
        return f"at least {time_text(time_us)}"
    return time_text(time_us) + (f" (likely {interval_text(time_us, interval_us)})" if time_us else "")


def kb_text(size_bytes: float) -> str:
    return f"{size_bytes / BYTES_PER_KB:,.{1 if 0 < size_bytes < 10 * BYTES_PER_KB else 0}f} kB"


def scaled(count: float) -> str:
    """`1.81 G`, in powers of ten."""
    for prefix, size in (("T", 1e12), ("G", 1e9), ("M", 1e6)):
        if count >= size:
            return f"{count / size:,.2f} {prefix}"
    return f"{count:,.0f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 4) -> str:
    """The first few `names`, and how many are left out."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def shortened(name: str, width: int) -> str:
    """A name that is too long, without its middle: layers' names differ most at their ends."""
    head = (width - 3) // 2
    return name if len(name) <= width else f"{name[:head]}...{name[head + 3 - width :]}"
