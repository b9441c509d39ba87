"""What a language model's file offers an app."""

from functools import partial
from typing import Any

import keras
from keras import ops

from seqkit.data.vocabulary import Vocabulary
from seqkit.export import Signature, Spec
from seqkit.export.state import State
from seqkit.layers.tied import tied_embedding

_EXAMPLES = ("Naïve,\r\n日本語\u00a0🙂", "a synthetic prompt of a few words")


def signatures(model: keras.Model, vocabulary: Vocabulary) -> dict[str, Signature]:
    ids = [index % len(vocabulary) for index in range(1, 300, 37)]
    return {
        "step": Signature(
            partial(_step, model),
            "Reads one more token.",
            {"token": Spec((1,), "int32", "Its id.")},
            {"logits": "For each id that may follow. 0 is never chosen."},
            [{"token": [index]} for index in ids[:2]],
            carries=True,
        ),
        "read": Signature(
            partial(_read, model),
            "Reads any number of tokens, such as a prompt.",
            {
                "tokens": Spec((None,), "int32", "Their ids."),
                "last": Spec((1,), "int32", "How many of the last to give logits for: usually 1."),
            },
            {"logits": "For each of those, a row like that of step."},
            [{"tokens": ids, "last": [1]}],
            carries=True,
        ),
        "tokenize": Signature(
            partial(_tokenize, vocabulary),
            "The tokens to read for a text.",
            {"text": Spec((None,), "uint8", "UTF-8, in NFC form. Zeros are padding.")},
            {"ids": "A line end's id, and then the text's. 0 is an unknown token."},
            [{"text": list(text.encode())} for text in _EXAMPLES],
        ),
        "detokenize": Signature(
            partial(_detokenize, vocabulary),
            "The text that some tokens add.",
            {"ids": Spec((None,), "int32", "The token before them, and then the tokens.")},
            {"text": "UTF-8, which may end inside a character. One 0 for an empty text."},
            [{"ids": ids}],
        ),
    }


def _step(model: keras.Model, state: State, token: Any) -> dict[str, Any]:
    return {"logits": tied_embedding(model)(_features(model, state, token), reverse=True)}


def _read(model: keras.Model, state: State, tokens: Any, last: Any) -> dict[str, Any]:
    # The product with the whole vocabulary is most of a token's cost, and a prompt needs one.
    features = _features(model, state, tokens)[-ops.maximum(last[0], 1) :]
    return {"logits": tied_embedding(model)(features, reverse=True)}


def _features(model: keras.Model, state: State, tokens: Any) -> Any:
    """`(tokens, features)`."""
    reader = keras.Model(model.input, model.get_layer("features").output)
    return ops.squeeze(state.run(reader, ops.expand_dims(tokens, 0)), 0)


def _tokenize(vocabulary: Vocabulary, text: Any) -> dict[str, Any]:
    from seqkit.export.text import vocabularies

    return {"ids": vocabularies.ids(vocabulary, text)}


def _detokenize(vocabulary: Vocabulary, ids: Any) -> dict[str, Any]:
    from seqkit.export.text import vocabularies

    return {"text": vocabularies.text(vocabulary, ids)}
