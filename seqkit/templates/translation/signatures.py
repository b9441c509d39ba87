"""What a translation model's file offers an app."""

from functools import partial
from typing import Any

import keras
from keras import ops

from seqkit.data.translation.decoders import most_tokens
from seqkit.data.translation.packing import END
from seqkit.data.translation.sentences import Sentences
from seqkit.export import Signature, Spec
from seqkit.export.state import State
from seqkit.layers import carry
from seqkit.layers.tied import tied_embedding
from seqkit.templates.translation.network import decoder_inputs, predictions

_TEXT = Spec((None,), "uint8", "One sentence as UTF-8, in NFC form. Zeros are padding.")
_EXAMPLES = (" Naïve,\r\n日本語 🙂\u00a0", "A synthetic sentence.")
_MEMORY = {
    "keys": "What the decoder looks up, for each subword of the sentence.",
    "values": "What the decoder then reads.",
}


def signatures(
    model: keras.Model, source: Sentences, target: Sentences, ratio: float
) -> dict[str, Signature]:
    texts = [{"text": list(text.encode())} for text in _EXAMPLES]
    shape = (1, None, tied_embedding(model).size)
    return {
        "encode": Signature(
            partial(_encode, model, source, ratio),
            "Reads one sentence.",
            {"text": _TEXT},
            _MEMORY | {"limit": "The most tokens to write before the end. 0 for a blank text."},
            texts,
        ),
        "decode_step": Signature(
            partial(_decode_step, model),
            "Scores the next token of each beam. The state has one row for each.",
            {
                "tokens": Spec((None,), "int32", f"Each beam's latest id; {END} at the start."),
                **{name: Spec(shape, "float32", "From encode.") for name in _MEMORY},
            },
            {
                "log_probabilities": f"For each beam and id. {END} ends it, and 0 is never chosen.",
                "attention": "For each beam, how much it read each subword of the sentence.",
            },
            [{"tokens": [END]}, {"tokens": [len(target) - 1]}],
            carries=True,
            beams=True,
        ),
        "detokenize": Signature(
            partial(_detokenize, target),
            "The text of a translation.",
            {"ids": Spec((None,), "int32", f"The chosen tokens. {END} and 0 write nothing.")},
            {"text": "UTF-8, or one 0 for an empty text."},
            [{"ids": target.ids(_EXAMPLES[1:])[0].tolist()}],
        ),
        "tokenize": Signature(
            partial(_tokenize, source),
            "The subwords that encode reads. An app need not call it.",
            {"text": _TEXT},
            {"ids": f"The training tokenizer's ids, of which the last is {END}."},
            texts[:1],
        ),
    }


def _tokenize(source: Sentences, text: Any) -> dict[str, Any]:
    from seqkit.export.text import sentences

    return {"ids": sentences.ids(source, text)[0]}


def _detokenize(target: Sentences, ids: Any) -> dict[str, Any]:
    from seqkit.export.text import sentences

    return {"text": sentences.text(target, ids)}


def _encode(model: keras.Model, source: Sentences, ratio: float, text: Any) -> dict[str, Any]:
    from seqkit.export.text import sentences

    ids, is_blank = sentences.ids(source, text)
    with carry.whole_rows():
        memory = model.get_layer("encoder")(ids[None], training=False)
    limit = ops.where(is_blank, 0, most_tokens(ops.size(ids), ratio))
    return {**memory, "limit": ops.reshape(limit, (1,))}


def _decode_step(model: keras.Model, state: State, tokens: Any, **memory: Any) -> dict[str, Any]:
    embedding = tied_embedding(model)
    allowed = ops.ones((1, ops.shape(tokens)[0], ops.shape(memory["keys"])[1]), "bool")
    given = decoder_inputs(embedding, tokens, allowed, **memory)
    with carry.whole_rows():
        scores, attention = predictions(embedding, state.run(model.get_layer("decoder"), given))
    return {"log_probabilities": scores, "attention": ops.squeeze(attention, 0)}
