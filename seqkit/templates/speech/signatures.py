"""What a speech model's file offers an app."""

from typing import Any

import keras
import numpy as np
from keras import ops

from seqkit.data.audio.rule import softmax
from seqkit.data.audio.spotting import CommandSpotting
from seqkit.export import Signature, Spec
from seqkit.export.state import State
from seqkit.layers import full_precision

_MEMORY = {
    "pooled": "Each class's highest evidence in the word under way, or zeros.",
    "since_firing": "Steps since the network fired, up to a limit.",
    "since_peak": "Steps since it was surest, up to a limit.",
    "spent": "1 while a firing goes on that has had its answer.",
}
_STEP_OUTPUTS = {
    "command": "The index in labels of a command that has just been heard, or -1.",
    "candidate": "The same, whatever its probability, for a threshold of your own.",
    "probability": "That of candidate, or 0.",
    "seconds_ago": "From where the network was surest of candidate to this step's end, or 0.",
    "evidence": "Each label's logit at this step, less that of silence.",
}
_EXAMPLE_SECONDS = 0.1


def signatures(model: keras.Model, spotting: CommandSpotting) -> dict[str, Signature]:
    rule, silence, stride = spotting.rule, spotting.silence, spotting.stride

    def predict(samples: Any) -> dict[str, Any]:
        length = ops.shape(samples)[0]
        padded = ops.pad(samples, [[spotting.context, spotting.tail + stride]])
        audio = padded[: spotting.context + spotting.steps(length) * stride]
        logits = ops.reshape(model(ops.reshape(audio, (1, -1)), training=False), (-1, rule.classes))
        with full_precision():
            probabilities = softmax(ops, ops.max(logits - logits[:, silence : silence + 1], axis=0))
            silent = np.eye(rule.classes, dtype=np.float32)[silence]
            return {"probabilities": ops.where(length < spotting.frame, silent, probabilities)}

    def step(state: State, samples: Any) -> dict[str, Any]:
        log_mel, network = model.layers[1:]
        overlap = log_mel.window - log_mel.hop
        quiet = np.full(((spotting.context - overlap) // log_mel.hop, log_mel.bands), log_mel.floor)
        audio = _after(state, "leftover", np.zeros(overlap), "The latest samples.", samples)
        frames = ops.squeeze(log_mel(ops.expand_dims(audio, 0)), 0)
        frames = _after(state, "frames", np.log(quiet), "The latest log-mel frames.", frames)
        logits = ops.reshape(state.run(network, ops.expand_dims(frames, 0)), (rule.classes,))
        with full_precision():
            evidence = logits - logits[silence : silence + 1]
            memory = {name: state.read(name, x, _MEMORY[name]) for name, x in rule.start().items()}
            verdict, memory = rule.follow(ops, memory, evidence)
            for name, part in memory.items():
                state.write(name, part)
            is_sure = verdict["probability"] >= spotting.threshold
            return {
                "command": ops.cast(ops.where(is_sure, verdict["candidate"], -1.0), "int32"),
                **verdict,
                "candidate": ops.cast(verdict["candidate"], "int32"),
                "evidence": evidence,
            }

    def noise(length: int, level: float) -> list[dict[str, Any]]:
        return [{"samples": (level * np.random.default_rng(0).integers(-1, 2, length)).tolist()}]

    pcm = f"Mono PCM at {spotting.rate} Hz, from -1 to 1."
    return {
        "predict": Signature(
            predict,
            "Classifies one clip.",
            {"samples": Spec((None,), "float32", pcm, capacity=spotting.rate)},
            {"probabilities": "One for each label, in their order."},
            # Whole numbers take the least room in the file.
            noise(max(spotting.frame, round(_EXAMPLE_SECONDS * spotting.rate)), 1),
        ),
        "step": Signature(
            step,
            f"Listens to the next {1000 * rule.step_seconds:g} ms of a stream.",
            {"samples": Spec((stride,), "float32", pcm)},
            _STEP_OUTPUTS,
            # Faint, since near a firing another processor's rounding could tip the rule.
            noise(stride, 0.01),
            carries=True,
        ),
    }


def _after(state: State, name: str, first: np.ndarray, description: str, new: Any) -> Any:
    """`new`, after as many earlier rows as `first` has."""
    if not len(first):
        return new
    joined = ops.concatenate([state.read(name, first.astype(np.float32), description), new])
    state.write(name, joined[-len(first) :])
    return joined
