"""The options of `Clickstream`, and the defaults that depend on the data."""

import math
from dataclasses import dataclass
from typing import Self

from seqkit.data.clicks.logs import VisitOptions
from seqkit.data.clicks.reading import VisitReader
from seqkit.options import option
from seqkit.templates.config import Config

_LEAST_STEPS = 500
# Among few items, as in a system's log, what is left to learn is their order, which takes longer.
_FEW_ITEMS, _LEAST_STEPS_FOR_FEW = 400, 1500


@dataclass(frozen=True, kw_only=True)
class ClickstreamConfig(VisitOptions, Config):
    """The options of `Clickstream`."""

    epochs: int | None = option(  # type: ignore[assignment]
        None, "The most passes over the data. By default 4, or up to 30 if it is small.", at_least=1
    )
    patience: int = option(3, "Stop after this many epochs without improvement.", at_least=1)
    learning_rate: float = option(6e-3, "The largest step size.", above=0)
    averaging: float = option(1.0, "Epochs to average the weights over; 0 for none.", at_least=0)
    validation_share: float = option(
        0.1, "The share of the clicks held out from the end, up to 10,000.", above=0, below=1
    )
    refresh: int = option(
        2, "Closing passes over the newest visits, the held-out ones among them.", at_least=0
    )
    smoothing: float = option(
        0.4, "How far an item's vector finally turns towards its neighbours'.", at_least=0
    )
    trend: float = option(0.5, "How much items that are on the rise are favoured.", at_least=0)
    cutoff: int = option(20, "The length of the lists that evaluate scores.", at_least=1)
    loss: str = option("softmax", "softmax or bpr-max.", choices=("softmax", "bpr-max"))
    score_regularization: float = option(0.01, "BPR-max's penalty on large scores.", at_least=0)
    samples: int | None = option(
        1024, "Items scored beside the targets in training; none for all.", at_least=2
    )
    sharpness: float = option(10.0, "Multiplies an item's cosine with the visit.", above=0)
    memory: int = option(20, "The latest clicks to which a visit may return.", at_least=1)
    units: int = option(96, "Units in the GRU.", at_least=1)
    embedding_size: int | None = option(
        None, "Features for each item. By default 32 to 128, by their number.", at_least=1
    )
    embedding_dropout: float = option(
        0.5, "The share of the encoder's item features dropped in training.", at_least=0, below=1
    )
    dropout: float = option(
        0.25, "The share of the query's features dropped in training.", at_least=0, below=1
    )
    window: int = option(64, "The clicks that a gradient goes back.", at_least=1)
    batch_size: int | None = option(
        None, "Lanes into which visits are packed. By default 1 to 32, by the clicks.", at_least=1
    )

    @property
    def reader(self) -> VisitReader:
        return VisitReader.of(self)

    def sized(self, targets: int, items: int) -> Self:
        """With the sizes filled in that were left to the data."""
        lanes = self.batch_size or min(32, max(1, targets // (100 * self.window)))
        steps = _LEAST_STEPS_FOR_FEW if items <= _FEW_ITEMS else _LEAST_STEPS
        return self.filled(
            epochs=min(30, max(4, steps * lanes * self.window // targets)),
            embedding_size=min(128, 32 * math.ceil(math.sqrt(items) / 20)),
            batch_size=lanes,
        )
