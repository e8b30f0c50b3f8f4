"""The alignment of two sequences that pairs the most alike items, in order: Needleman and Wunsch's, in a band."""

from collections.abc import Hashable, Sequence

import numpy as np

BAND = 1024  # how far a pair may lie from the diagonal, which keeps time and memory linear


def align(
    old: Sequence[Sequence[Hashable]], new: Sequence[Sequence[Hashable]], scores: Sequence[int]
) -> list[tuple[int, int]]:
    """The pairs of indices with the highest total score. Leaving an item unpaired scores nothing.

    An item is a list of traits, and a pair gets the score of each trait that its items share. They must share the
    first. Of equally good alignments, it is the one that leaves the later items unpaired.
    """
    if not old or not new:
        return []
    codes: dict[Hashable, int] = {}
    old_codes, new_codes = (
        np.array([[codes.setdefault(trait, len(codes)) for trait in item] for item in items], np.int32)
        for items in (old, new)
    )
    new_by_trait, weights = np.ascontiguousarray(new_codes.T), np.array(scores, float)
    best = np.zeros(len(new) + 1)  # the best score of the old items so far against the first 0, 1, 2... new ones
    choices, end = [], 0
    for index, traits in enumerate(old_codes):
        start = max(index * len(new) // len(old) - BAND, 0)
        last_end, end = end, min((index + 1) * len(new) // len(old) + BAND, len(new))
        best[last_end : end + 1] = best[last_end]
        shared = new_by_trait[:, start:end] == traits[:, None]
        paired = best[start:end] + (weights @ shared) * shared[0]
        without_old = best[start + 1 : end + 1].copy()
        best[start + 1 : end + 1] = row = np.maximum.accumulate(np.maximum(paired, without_old))
        skips_old, skips_new = row == without_old, row == best[start:end]
        choices.append((start, end, np.packbits(skips_old).tobytes(), np.packbits(skips_new).tobytes()))
    return _trace_back(choices)


def _trace_back(choices: Sequence[tuple[int, int, bytes, bytes]]) -> list[tuple[int, int]]:
    pairs, new_index = [], choices[-1][1] - 1
    for old_index, (start, end, skips_old, skips_new) in reversed(list(enumerate(choices))):
        new_index = min(new_index, end - 1)
        while new_index >= start and _bit(skips_new, new_index - start):
            new_index -= 1
        if new_index >= start and not _bit(skips_old, new_index - start):
            pairs.append((old_index, new_index))
            new_index -= 1
    return pairs[::-1]


def _bit(bits: bytes, index: int) -> int:
    return bits[index // 8] >> (7 - index % 8) & 1
