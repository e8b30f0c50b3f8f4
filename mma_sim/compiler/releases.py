"""TIDL's releases, as data. `support/` has the operators that each one takes."""

import re
from dataclasses import dataclass

from mma_sim.errors import InputError


@dataclass(frozen=True)
class Release:
    name: str
    is_early: bool  # SDK 8 or 9, whose boards were timed apart from those of SDK 10 and 11
    max_opset: int  # the newest ONNX opset that it reads
    max_ir_version: int  # before 11.02, inferred: that of the ONNX Runtime which goes with the opset

    @property
    def title(self) -> str:
        return f"TIDL {self.name}"


# Oldest first.
RELEASES = {
    release.name: release
    for release in (
        Release("8.6", is_early=True, max_opset=11, max_ir_version=7),
        Release("9.2", is_early=True, max_opset=18, max_ir_version=8),
        Release("10.0", is_early=False, max_opset=18, max_ir_version=8),
        Release("10.1", is_early=False, max_opset=19, max_ir_version=9),
        Release("11.0", is_early=False, max_opset=19, max_ir_version=9),
        Release("11.02", is_early=False, max_opset=21, max_ir_version=10),  # its first builds stop at 19 and 9
    )
}
NEWEST_RELEASE = list(RELEASES)[-1]


def release_name(written: object) -> str:
    """A release's name in `RELEASES`, from any way that TI writes it: 11.02, 11.2, 11_02_17_00 or 11.02.17."""
    by_numbers = {_numbers(name): name for name in RELEASES}
    if (name := by_numbers.get(_numbers(str(written)))) is None:
        raise InputError(f"unknown TIDL release '{written}'; choose from {', '.join(RELEASES)}")
    return name


def _numbers(text: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"(\d{1,2})(?:[._](\d{1,2})(?:[._]\d+)*)?", text.strip())
    return match and (int(match[1]), int(match[2] or 0))
