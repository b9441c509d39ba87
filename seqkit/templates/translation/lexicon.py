"""Which target subwords each source subword stands for, from counts alone."""

import numpy as np
from scipy import sparse

from seqkit.data.translation.packing import Pairs

_MAX_LINKS, _ROUNDS = 8_000_000, 4


def translation_table(pairs: Pairs, shape: tuple[int, int], seed: int) -> sparse.csr_array:
    """The chance of each target id (column) given a source id (row), by IBM Model 1.

    The end of the source plays the empty word. Of a large corpus, a sample is enough.
    """
    order = np.random.default_rng(seed).permutation(len(pairs))
    sizes = np.cumsum([len(pairs.sources[i]) * len(pairs.targets[i]) for i in order])
    chosen = [(pairs.sources[i], pairs.targets[i]) for i in order[sizes <= _MAX_LINKS]]
    # A link joins one target token to one of the tokens of its source.
    links = np.concatenate([(s.astype(int) * shape[1] + t[:, None]).ravel() for s, t in chosen])
    choices = np.repeat([len(s) for s, _ in chosen], [len(t) for _, t in chosen])
    entries, entry_of = np.unique(links, return_inverse=True)
    rows, columns = np.divmod(entries, shape[1])
    chances = np.ones(len(entries))
    for _ in range(_ROUNDS):
        shares = chances[entry_of]
        shares /= np.repeat(np.add.reduceat(shares, np.cumsum(choices) - choices), choices)
        counts = np.bincount(entry_of, shares)
        chances = counts / np.bincount(rows, counts)[rows]
    return sparse.csr_array((chances.astype(np.float32), (rows, columns)), shape=shape)
