"""Synthetic reviews for the demo. Negation flips the label, so word order matters."""

import itertools
import random

from seqkit.templates.base import Sample

_SUBJECTS = ("film", "plot", "acting", "music", "hotel", "room", "food", "service", "book", "phone")
_OPINIONS = {
    "positive": ("good", "great", "wonderful", "lovely", "enjoyable", "impressive", "pleasant"),
    "negative": ("bad", "awful", "boring", "terrible", "disappointing", "dull", "poor"),
}
_PLAIN = ("The {} was {}.", "I thought the {} was really {}.", "Honestly, this {} is {}!")
_NEGATED = ("The {} was not {}.", "I thought the {} was never {}.", "This {} is not {} at all.")


def synthetic_reviews() -> Sample:
    rows = []
    for label, opposite in itertools.permutations(_OPINIONS):
        for forms, opinions in ((_PLAIN, _OPINIONS[label]), (_NEGATED, _OPINIONS[opposite])):
            for form, subject, opinion in itertools.product(forms, _SUBJECTS, opinions):
                rows.append((form.format(subject, opinion), label))
    random.Random(0).shuffle(rows)
    inputs = [
        "The music was really wonderful!",
        "Honestly, the plot was dull.",
        "The food was not bad at all.",
        "This hotel is never pleasant.",
    ]
    return Sample(
        train=(rows[100:],),
        test=(rows[:100],),
        inputs=inputs,
        options={"epochs": 8, "learning_rate": 0.01, "token_dropout": 0.0},
    )
