"""Synthetic sentences for the demo. Each ends as its beginning demands, so memory matters."""

import random

from seqkit.templates.base import Sample

_CALLS = {"cat": "purrs", "dog": "barks", "owl": "hoots", "frog": "croaks", "bee": "hums"}
_MOODS = ("old", "young", "sleepy", "hungry")
_PLACES = ("barn", "river", "garden", "bridge", "forest", "mill")
_SIDES = ("near", "behind", "beside")


def synthetic_sentences() -> Sample:
    choose = random.Random(0).choice

    def sentence() -> str:
        animal = choose(list(_CALLS))
        places = [f"{choose(_SIDES)} the {choose(_PLACES)}" for _ in range(choose((1, 2)))]
        return f"the {choose(_MOODS)} {animal} {' '.join(places)} {_CALLS[animal]} ."

    lines = [sentence() for _ in range(1600)]
    return Sample(
        train=(lines[100:],),
        test=(lines[:100],),
        inputs=["the sleepy owl near the barn", "the old dog behind the mill near the river"],
        options={
            "cell": "gru",
            "epochs": 4,
            "window": 12,
            "learning_rate": 0.02,
            "dropout": 0.0,
            "weight_decay": 0.0,
        },
    )
