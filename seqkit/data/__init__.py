"""Readers, tokenizers, batching and metrics. Nothing here imports Keras."""

from seqkit.data.audio.spotting import CommandSpotting
from seqkit.data.clicks.recommending import Recommending
from seqkit.data.exported import Exported, Stream
from seqkit.data.language_modelling import LanguageModelling
from seqkit.data.preprocessor import Preprocessor, Run
from seqkit.data.records import write_records
from seqkit.data.text_classification import TextClassification
from seqkit.data.timeseries.forecasting import Forecasting
from seqkit.data.tokenizer import Tokenizer
from seqkit.data.translation.translating import Translating
from seqkit.errors import DataWarning

__all__ = [
    "CommandSpotting",
    "DataWarning",
    "Exported",
    "Forecasting",
    "LanguageModelling",
    "Preprocessor",
    "Recommending",
    "Run",
    "Stream",
    "TextClassification",
    "Tokenizer",
    "Translating",
    "write_records",
]
