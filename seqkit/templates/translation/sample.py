"""Synthetic English sentences and their Spanish, in which adjectives move and agree."""

import random
from itertools import product

from seqkit.templates.base import Sample

_ANIMALS = {
    "cat": "gato",
    "dog": "perro",
    "horse": "caballo",
    "bird": "pájaro",
    "cow": "vaca",
    "sheep": "oveja",
    "duck": "pato",
    "frog": "rana",
}
_ADJECTIVES = {"black": "negr", "white": "blanc", "small": "pequeñ", "old": "viej", "slow": "lent"}
_VERBS = {"sees": "ve", "follows": "sigue", "hears": "oye", "finds": "encuentra"}


def _phrase(adjective: str, animal: str) -> tuple[str, str]:
    noun = _ANIMALS[animal]
    article = "una" if noun.endswith("a") else "un"
    english = f"{'an' if adjective == 'old' else 'a'} {adjective} {animal}"
    return english, f"{article} {noun} {_ADJECTIVES[adjective]}{noun[-1]}"


def synthetic_pairs() -> Sample:
    phrases = [_phrase(*words) for words in product(_ADJECTIVES, _ANIMALS)]
    pairs = [
        (f"{one[0]} {verb} {other[0]}.".capitalize(), f"{one[1]} {es} {other[1]}.".capitalize())
        for one, (verb, es), other in product(phrases, _VERBS.items(), phrases)
    ]
    pairs = random.Random(0).sample(pairs, 1043)
    return Sample(
        train=(pairs[:1000],),
        test=(pairs[1000:1040],),
        inputs=[source for source, _ in pairs[1040:]],
        options={"epochs": 6, "units": 32, "dropout": 0.0, "learning_rate": 0.01},
    )
