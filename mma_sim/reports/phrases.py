"""Figures and lists as they read in a sentence."""

from collections.abc import Sequence

from mma_sim.targets import BYTES_PER_KB


def time_text(time_us: float) -> str:
    return f"{time_us / 1e3:,.2f} ms" if abs(time_us) >= 1e3 else f"{time_us:.1f} us"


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


def shortened(name: str, width: int) -> str:
    """A name that is too long, without its middle: layers' names differ most at their ends."""
    head = (width - 3) // 2
    return name if len(name) <= width else f"{name[:head]}...{name[head + 3 - width :]}"
