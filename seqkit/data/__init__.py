"""Readers, tokenizers, batching and metrics. Nothing here imports Keras."""

from seqkit.data.preprocessor import Preprocessor, Run
from seqkit.data.text_classification import TextClassification
from seqkit.data.tokenizer import Tokenizer

__all__ = ["Preprocessor", "Run", "TextClassification", "Tokenizer"]
