"""Holds validation data out of training data."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np


def hold_out(
    labels: Sequence[Hashable], groups: Sequence[Hashable], share: float, seed: int
) -> np.ndarray:
    """Marks about `share` of each label's groups as held out.

    Rows of one group (copies of a text, clips of a speaker) stay on one side, and every label
    keeps at least one row for training.
    """
    first_rows: dict[Hashable, int] = {}
    kept = set()
    by_label = defaultdict(list)
    for row, (label, group) in enumerate(zip(labels, groups, strict=True)):
        if first_rows.setdefault(group, row) == row:
            by_label[label].append(group)
    # A label that only occurs in groups counted under another label needs one of them.
    for label, group in zip(labels, groups, strict=True):
        if label not in by_label:
            by_label[label] = []
            kept.add(group)
    rng = np.random.default_rng(seed)
    held: set[Hashable] = set()
    for members in by_label.values():
        count = min(max(1, round(share * len(members))), len(members) - 1)
        held.update(members[index] for index in rng.permutation(len(members))[:count])
    held -= kept
    return np.array([group in held for group in groups], dtype=bool)
