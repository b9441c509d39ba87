"""Holds validation data out of training data."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np


def hold_out(
    labels: Sequence[Hashable], groups: Sequence[bytes], share: float, seed: int
) -> np.ndarray:
    """Marks about `share` of each label's groups as held out.

    Rows of one group (copies of a text, clips of a speaker) stay on one side. A hash of the seed
    and the group picks the side, so reordering or adding rows holds out nothing that was trained
    on. An exact quota could not promise that. The exception is a label with so few groups that
    one is kept back, since every label must train.
    """
    draws = {group: _draw(seed, group) for group in groups}
    by_label = defaultdict(set)
    for label, group in zip(labels, groups, strict=True):
        by_label[label].add(group)
    held = {group for group, draw in draws.items() if draw < share}
    # A rare label still gets validated: as rows are added, its lowest draw stays or is a new row.
    held |= {min(own, key=draws.__getitem__) for own in by_label.values() if len(own) > 1}
    held -= {max(own, key=draws.__getitem__) for own in by_label.values() if own <= held}
    return np.array([group in held for group in groups], dtype=bool)


def _draw(seed: int, group: bytes) -> float:
    """Uniform between 0 and 1 and, unlike `hash`, the same in every process."""
    digest = hashlib.blake2b(b"%d:%b" % (seed, group), digest_size=8).digest()
    return int.from_bytes(digest) / 2**64
