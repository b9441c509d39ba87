"""A set of byte strings as three flat tables, which a graph can walk with lookups alone."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

# Holes this far behind the end of the tables are given up, which keeps the search linear.
_WINDOW = 2048


class Trie(NamedTuple):
    """A double array (Aoe 1989), in which no two nodes with children have the same base.

    The byte `b` leads from `node` to `base[node] + b`, if `label` there is `b`. A first byte is
    its own node. Node 0 is dead, and the byte 0 leads nowhere.

    Attributes:
        value: The number of the string that ends at each node, or 0.
    """

    base: np.ndarray
    label: np.ndarray
    value: np.ndarray

    @classmethod
    def of(cls, strings: Mapping[bytes, int]) -> "Trie":
        strings = {string: value for string, value in strings.items() if string and 0 not in string}
        children: dict[bytes, set[int]] = {}
        for string in strings:
            for end in range(1, len(string)):
                children.setdefault(string[:end], set()).add(string[end])
        bases = _placed(children)
        leaf = max(bases.values(), default=0) + 1
        size = leaf + 256
        # An empty slot has a label that UTF-8 never uses. It ends no string and leads nowhere.
        base, label, value = np.full(size, leaf), np.full(size, 255), np.zeros(size, int)
        label[1:256] = np.arange(1, 256)

        def node(prefix: bytes) -> int:
            return bases.get(prefix[:-1], 0) + prefix[-1]

        for prefix, first in bases.items():
            base[node(prefix)] = first
            for byte in children[prefix]:
                label[first + byte] = byte
        for string, number in strings.items():
            value[node(string)] = number
        return cls(narrowed(base), label.astype(np.uint8), narrowed(value))


def narrowed(table: np.ndarray) -> np.ndarray:
    """Integers from 0 up, in the smallest type that LiteRT can look up."""
    fits = (t for t in (np.uint8, np.int16, np.int32) if table.max(initial=0) <= np.iinfo(t).max)
    return table.astype(next(fits))


def _placed(children: Mapping[bytes, set[int]]) -> dict[bytes, int]:
    """The lowest free base for each node. Sets of slots are the bits of integers, from `low` up."""
    bases, low, slots, taken = {}, 0, 2**256 - 1, 1
    for prefix in sorted(children, key=lambda prefix: (-len(children[prefix]), prefix)):
        barred = taken
        for byte in children[prefix]:
            barred |= slots >> byte
        free = ((barred + 1) & ~barred).bit_length() - 1
        bases[prefix], taken = low + free, taken | 1 << free
        slots |= sum(1 << free + byte for byte in children[prefix])
        if (behind := slots.bit_length() - _WINDOW) > 0:
            low, slots, taken = low + behind, slots >> behind, taken >> behind
    return bases
