"""The options that every template has."""

import dataclasses

from seqkit.options import Options, option

#: The options that change no result, which a resumed run may set differently.
REPORTING = ("progress", "track")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(Options):
    """The options that every template has. A template's own `Config` extends this."""

    epochs: int = option(20, "The most passes over the training data.", at_least=1)
    patience: int = option(2, "Stop after this many epochs without improvement.", at_least=1)
    learning_rate: float = option(5e-3, "The optimizer's step size.", above=0)
    clip_norm: float | None = option(
        5.0, "The largest norm of a step's gradient; none turns clipping off.", above=0
    )
    averaging: float = option(2.0, "Epochs to average the weights over; 0 for none.", at_least=0)
    validation_share: float = option(
        0.1, "The share of the data held out when no validation data is given.", above=0, below=1
    )
    seed: int = option(0, "Seeds the split, the weights and the batches.", at_least=0, below=2**31)
    progress: bool = option(True, "Show progress on standard error.")
    track: bool = option(True, "Record the options, scores and model in MLflow.")
