"""The options of `SpeechCommands`."""

from dataclasses import dataclass

from seqkit.data.audio.clips import ClipOptions
from seqkit.options import option
from seqkit.templates.config import Config


@dataclass(frozen=True, kw_only=True)
class SpeechCommandsConfig(ClipOptions, Config):
    """The options of `SpeechCommands`."""

    epochs: int | None = option(  # type: ignore[assignment]
        None, "Passes over the training data. By default by the data's size.", at_least=1
    )
    patience: int = option(
        20, "In the last fifth, stop after this many epochs without improvement.", at_least=1
    )
    learning_rate: float = option(4e-3, "The largest step size.", above=0)
    averaging: float = option(0.0, "Epochs to average the weights over; 0 for none.", at_least=0)
    words: str | None = option(
        None, "The commands, as in yes,no. Other labels are unknown. By default all are commands."
    )
    threshold: float = option(0.4, "The least probability of a detection.", at_least=0, at_most=1)
    sample_rate: int = option(
        16_000, "The rate that all audio is resampled to.", at_least=4_000, at_most=48_000
    )
    bands: int = option(40, "Mel bands.", at_least=16, at_most=128)
    filters: int = option(48, "Filters of the convolutions.", at_least=2)
    units: int = option(128, "Units of the encoder.", at_least=1)
    dropout: float = option(0.1, "The share of features dropped in training.", at_least=0, below=1)
    weight_decay: float = option(0.05, "AdamW's weight decay.", at_least=0)
    batch_size: int = option(32, "Streams that train side by side.", at_least=1)
    speed: float = option(
        0.15, "The most that training changes a clip's speed by.", at_least=0, at_most=0.5
    )
    noise: float = option(0.85, "The share of streams with noise.", at_least=0, at_most=1)
    masks: int = option(2, "SpecAugment's masks in time, and as many in frequency.", at_least=0)
    mangled: float = option(
        0.15, "Spliced or reversed words taught as unknown, for each command.", at_least=0
    )

    def __post_init__(self) -> None:
        if isinstance(self.words, list | tuple):
            object.__setattr__(self, "words", ",".join(map(str, self.words)))
        super().__post_init__()
