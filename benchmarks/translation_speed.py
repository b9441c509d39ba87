"""Training and beam search on Multi30k: `Translation` beside Joey NMT's recurrent model.

    pip install joeynmt
    SEQKIT_DATA=... python benchmarks/translation_speed.py [jax torch tensorflow]

Each contender runs in a process of its own, with the same subwords, widths, layers, dropout, label
smoothing and real tokens in a batch. It trains on the first pairs, and then translates validation
sentences with a beam of 5. Joey's batches are sorted by length, which its own sampler does not do
and which halves its padding. Tokens are those of the targets, or of the best translations.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from seqkit.data.translation.packing import END, Pairs
from seqkit.data.translation.pairs import PairReader
from seqkit.templates import Translation

BEAM, WARM_UP = 5, 2


def files(split: str) -> tuple[Path, ...]:
    return tuple(
        Path(os.environ["SEQKIT_DATA"], "multi30k", f"{split}.{s}.gz") for s in ("de", "en")
    )


class OnFirstPairs(Translation):
    """Sized for the whole corpus."""

    pairs = 0

    def prepare(self, data, validation, preprocessor):
        preprocessor, train, held_out = super().prepare(data, validation, preprocessor)
        first = Pairs(train.sources[: self.pairs], train.targets[: self.pairs])
        self.tokens = first.tokens
        return preprocessor, first, Pairs(held_out.sources[:50], held_out.targets[:50])


def ours(task: OnFirstPairs, sentences: list[str]) -> dict[str, float]:
    import keras

    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: ends.append(now()))
    began = now()
    task.fit(*files("train"), validation=files("val"), callbacks=[clock])
    seconds = []
    for _ in range(2):
        start = now()
        translations = task.predict(sentences, beam=BEAM)
        seconds.append(now() - start)
    written = sum(map(len, task.preprocessor.target.ids(translations)))
    return {
        "parameters": task.model.count_params(),
        "training": task.tokens / len(ends) / np.diff(ends[WARM_UP:]).mean(),
        "search": written / seconds[1],
        "first search": written / seconds[0],
        "start-up": ends[0] - began,
    }


def joey(task: OnFirstPairs, sentences: list[str]) -> dict[str, float]:
    import torch
    from joeynmt.batch import Batch
    from joeynmt.model import build_model
    from joeynmt.search import search
    from joeynmt.vocabulary import Vocabulary

    began = now()
    preprocessor, train, _ = task.prepare(files("train"), files("val"), None)
    config = task.config  # Its special ids take the place of control bytes, which no text has.
    tokens = {"unk_token": "<unk>", "pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    ids = {"unk_id": 0, "pad_id": 1, "bos_id": 2, "eos_id": 3}
    specials = SimpleNamespace(**tokens, **ids, sep_token=None, lang_tags=[])
    vocabularies = [
        Vocabulary([str(index) for index in range(4, len(side))], specials)
        for side in (preprocessor.source, preprocessor.target)
    ]
    side = {"type": "recurrent", "rnn_type": "lstm", "hidden_size": config.units}
    side |= {"dropout": config.dropout, "embeddings": {"embedding_dim": config.units}}
    decoder = {"num_layers": config.decoder_layers, "hidden_dropout": config.dropout}
    layout = {
        "encoder": side | {"num_layers": config.encoder_layers, "bidirectional": True},
        "decoder": side | decoder | {"attention": "luong"},
        "tied_softmax": True,
        "initializer": "xavier_uniform",
    }
    torch.manual_seed(0)
    model = build_model(layout, *vocabularies)
    model.loss_function = "crossentropy", config.label_smoothing
    optimizer = torch.optim.AdamW(model.parameters(), config.learning_rate, fused=True)

    def padded(rows: list[np.ndarray], first: list[int]) -> torch.Tensor:
        rows = [torch.tensor([*first, *np.where(row == END, 3, row)]) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=1)

    def batch(sources: list[np.ndarray], targets: list[np.ndarray] | None) -> Batch:
        lengths, cpu = torch.tensor(list(map(len, sources))), torch.device("cpu")
        wanted = padded(targets, [2]) if targets else None
        order = torch.arange(len(sources))
        made = Batch(padded(sources, []), lengths, None, wanted, None, order, cpu, 1, 3)
        made.sort_by_src_length()
        return made

    order = np.argsort(list(map(len, train.targets)), kind="stable")
    place = np.cumsum([len(train.targets[i]) for i in order]) // config.batch_tokens
    steps = []
    for index in np.random.default_rng(0).permutation(place[-1] + 1):
        members = order[place == index]
        given = batch([train.sources[i] for i in members], [train.targets[i] for i in members])
        start = now()
        optimizer.zero_grad()
        (model(return_type="loss", **vars(given))[0] / given.ntokens).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), config.clip_norm)
        optimizer.step()
        steps.append((given.ntokens, now() - start, now() - began))
    model.eval()
    sources, written = sorted(preprocessor.source.ids(sentences), key=len), 0
    start = now()
    for first in range(0, len(sources), 64):
        output = search(model, batch(sources[first : first + 64], None), -1, BEAM, 1.0)[0]
        written += int((output != 1).sum())
    rate, counted = written / (now() - start), np.sum(steps[WARM_UP + 1 :], axis=0)
    return {
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "training": counted[0] / counted[1],
        "search": rate,
        "first search": rate,
        "start-up": steps[0][2],
    }


def now() -> float:
    return time.perf_counter()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=["jax", "torch", "tensorflow"])
    parser.add_argument("--pairs", type=int, default=8000, help="pairs to train on")
    parser.add_argument("--sentences", type=int, default=1014, help="sentences to translate")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        task = OnFirstPairs(epochs=1, track=False, progress=False)
        task.pairs = options.pairs
        pairs = PairReader().pairs(*files("val"))[: options.sentences]
        contender = joey if options.only == "joey" else ours
        print(json.dumps(contender(task, [source for source, _ in pairs]), default=float))
        return
    results = {}
    for name in ("joey", *options.backends):
        command = [sys.executable, *sys.argv, "--only", name]
        environment = os.environ | {"KERAS_BACKEND": name.replace("joey", "torch")}
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
        found = results[name] = json.loads(output.splitlines()[-1])
        rates = [
            f"{key} {found[key]:,.0f} tokens/s ({found[key] / results['joey'][key]:.2f}x)"
            for key in ("training", "search", "first search")
        ]
        sizes = f"{found['parameters']:,} parameters, first step after {found['start-up']:.0f} s"
        print(f"{name}: {', '.join(rates)}; {sizes}", flush=True)


if __name__ == "__main__":
    main()
