"""What a sentiment model's file offers an app."""

from typing import Any

import keras

from seqkit.data import Tokenizer
from seqkit.export import Signature, Spec

_TEXT = Spec(
    (None,),
    "uint8",
    "UTF-8, after NFKC, case folding and NFKC again. Zeros are padding.",
    capacity=16384,
)
_EXAMPLES = ("naïve, 日本語 🙂", "a synthetic sentence, of about the length of a short review.")


def signatures(model: keras.Model, tokenizer: Tokenizer) -> dict[str, Signature]:
    def tokenize(text: Any) -> dict[str, Any]:
        from seqkit.export.text import codes, subwords

        return {"ids": codes.unclosed(subwords.folded_ids(tokenizer, codes.read(text)))}

    def predict(text: Any) -> dict[str, Any]:
        return {"probabilities": model(tokenize(text)["ids"][None], training=False)[0]}

    examples = [{"text": list(text.encode())} for text in _EXAMPLES]
    return {
        "predict": Signature(
            predict,
            "Classifies one text.",
            {"text": _TEXT},
            {"probabilities": "One for each label, in their order."},
            examples,
        ),
        "tokenize": Signature(
            tokenize,
            "The subwords that predict reads. An app need not call it.",
            {"text": _TEXT},
            {"ids": "The training tokenizer's ids, or one 0 for a text without any."},
            examples[:1],
        ),
    }
