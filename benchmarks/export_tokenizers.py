"""Compares the tokenizers in the graph with Python's, on every line of the text sets.

    SEQKIT_DATA=... python benchmarks/export_tokenizers.py

Each is learned from training text, and all go into one file. LiteRT is given each line as it is
stored, after Unicode normalization alone. The rates are over processor time, with a call for each
line. It fails if any line's ids differ.
"""

import os
import sys
import time
import unicodedata
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import translation_quality
from ai_edge_litert.interpreter import Interpreter

from seqkit.data.corpus import read_texts, split_off_end, tidy
from seqkit.data.reading.files import read_lines
from seqkit.data.texts import TextReader
from seqkit.data.tokenizer import Tokenizer, normalize
from seqkit.data.translation.pairs import PairReader
from seqkit.data.translation.sentences import Sentences
from seqkit.data.vocabulary import VOCABULARIES, Vocabulary
from seqkit.export import Signature, Spec
from seqkit.export.conversion import Job
from seqkit.templates import LanguageModel, Sentiment, Translation

REVIEWS, PAIRS, PROSE = (
    ("sst2", "imdb", "hotels_pl"),
    ("multi30k", "tatoeba"),
    ("ptb", "tinyshakespeare"),
)
composed = partial(unicodedata.normalize, "NFC")


class Contender(NamedTuple):
    """One tokenizer: its graph, what an app does before it, and Python's ids for raw lines."""

    name: str
    sets: Sequence[str]
    graph: Callable[..., dict[str, Any]]
    normalized: Callable[[str], str]
    python: Callable[[list[str]], list[np.ndarray]]


def lines_of(folder: Path) -> list[str]:
    files = sorted(folder.iterdir())
    if folder.name in REVIEWS:
        return TextReader().unlabelled(files)
    if folder.name == "tatoeba":
        table = zipfile.Path(files[0], "spa-eng/spa.txt").read_text(encoding="utf-8")
        return table.rstrip("\n").replace("\t", "\n").split("\n")
    return [line for file in files for line in read_lines(file)]


def contenders(data: Path) -> Iterator[Contender]:
    reviews = TextReader().unlabelled([next((data / name).glob("train.*")) for name in REVIEWS])
    tokenizer = Sentiment().build_tokenizer(reviews)
    graph, python = partial(review_graph, tokenizer), partial(review_ids, tokenizer)
    yield Contender("sentiment", REVIEWS + PAIRS + PROSE, graph, normalize, python)
    for name in PAIRS:
        train = getattr(translation_quality, name)(data / name)[0]
        source = Translation().build_tokenizer([sentence for sentence, _ in train])
        graph, python = partial(sentence_graph, source), partial(sentence_ids, source)
        yield Contender("translation", [name], graph, composed, python)
    texts = read_texts(data / "ptb" / "ptb.train.txt", data / "tinyshakespeare")
    for name, text in zip(PROSE, (texts[0], split_off_end(texts[1], 0.1)[0]), strict=True):
        for tokens in VOCABULARIES:
            vocabulary = LanguageModel(tokens=tokens).build_vocabulary(text)
            graph, python = partial(prose_graph, vocabulary), partial(prose_ids, vocabulary)
            yield Contender(f"language model, {tokens}", [name], graph, composed, python)


def review_graph(tokenizer: Tokenizer, text: Any) -> dict[str, Any]:
    from seqkit.export.text import codes, subwords

    return {"ids": codes.unclosed(subwords.folded_ids(tokenizer, codes.read(text)))}


def review_ids(tokenizer: Tokenizer, lines: list[str]) -> list[np.ndarray]:
    return [ids if len(ids) else np.zeros(1) for ids in tokenizer.encode(lines)]


def sentence_graph(tokenizer: Sentences, text: Any) -> dict[str, Any]:
    from seqkit.export.text import sentences

    return {"ids": sentences.ids(tokenizer, text)[0]}


def sentence_ids(tokenizer: Sentences, lines: list[str]) -> list[np.ndarray]:
    return tokenizer.ids(PairReader().sources(lines))


def prose_graph(vocabulary: Vocabulary, text: Any) -> dict[str, Any]:
    from seqkit.export.text import vocabularies

    return {"ids": vocabularies.ids(vocabulary, text)}


def prose_ids(vocabulary: Vocabulary, lines: list[str]) -> list[np.ndarray]:
    return [vocabulary.after_line_end(tidy(line)) for line in lines]


def main() -> None:
    data = Path(os.environ["SEQKIT_DATA"])
    entries = {f"tokenize_{index}": entry for index, entry in enumerate(contenders(data))}
    inputs = {"text": Spec((None,), "uint8", "One line.")}
    signatures = {key: Signature(entry.graph, entry.name, inputs) for key, entry in entries.items()}
    with Job(signatures, "phone").running() as converted:
        sets = {name: lines_of(data / name) for name in REVIEWS + PAIRS + PROSE}
        file = Interpreter(model_content=converted()[0], num_threads=1)

    print("| Tokenizer | Data | Lines | Mismatches | MB/s |\n|---|---|---|---|---|")
    wrong = 0
    for key, entry in entries.items():
        tokenize = file.get_signature_runner(key)
        for name in entry.sets:
            texts = [entry.normalized(line).encode() or b"\0" for line in sets[name]]
            began = time.process_time()
            found = [tokenize(text=np.frombuffer(text, np.uint8))["ids"] for text in texts]
            rate = sum(map(len, texts)) / (time.process_time() - began) / 1e6
            pairs = zip(found, entry.python(sets[name]), strict=True)
            wrong += (count := sum(not np.array_equal(*pair) for pair in pairs))
            print(f"| {entry.name} | {name} | {len(texts):,} | {count} | {rate:.2f} |", flush=True)
    if wrong:
        sys.exit(f"The ids of {wrong:,} lines differ.")


if __name__ == "__main__":
    main()
