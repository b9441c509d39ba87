"""Measures how a network steps through audio, and checks that it can take it in pieces."""

from dataclasses import replace
from itertools import count

import keras
import numpy as np

from seqkit.data.audio.detector import PIECE
from seqkit.data.audio.spotting import CommandSpotting
from seqkit.data.preprocessor import Run
from seqkit.errors import InputError
from seqkit.layers.explicit_state import ExplicitState
from seqkit.templates.speech.scenes import Geometry

_TAIL_SECONDS = 0.2
_TRIAL_FRAMES = 400


def measured(model: keras.Model, spotting: CommandSpotting) -> tuple[Geometry, CommandSpotting]:
    """The sizes of a log-mel layer and a network, in frames and in the preprocessor's samples."""
    log_mel, network = model.layers[1:]
    if network.output.shape != (None, None, len(spotting.labels)):
        raise InputError(
            f"The network must give logits (batch, steps, {len(spotting.labels)}); got "
            f"{network.output.shape}. Give the encoder return_sequences=True, and pool nothing."
        )

    def steps(frames: int) -> int:
        return network.compute_output_spec(keras.KerasTensor((1, frames, log_mel.bands))).shape[1]

    rises = (frames for frames in count(_TRIAL_FRAMES) if steps(frames) > steps(frames - 1))
    frames = next(rises)
    stride, hop = next(rises) - frames, log_mel.hop
    tail = max(stride, round(_TAIL_SECONDS * spotting.rate / hop))
    geometry = Geometry(max(0, frames - steps(frames) * stride), stride, tail)
    trial = keras.Input((frames, log_mel.bands)), keras.Input((steps(frames),), dtype="bool")
    return geometry, replace(
        spotting,
        frame=log_mel.window,
        context=geometry.context * hop + log_mel.window - hop,
        stride=stride * hop,
        tail=tail * hop,
        state_width=ExplicitState(network)(*trial)[1].shape[1],
    )


def require_streaming(spotting: CommandSpotting, run: Run) -> None:
    """Refuses a network whose detections would depend on how a stream is cut into chunks."""
    sweep, size = spotting.synthetic_sounds()[2], spotting.context + spotting.stride
    audio = np.pad(sweep, (spotting.context, 0), "reflect")[None]
    whole, state, steps = spotting.advance(run, audio, None)[0], None, []
    for step in range(PIECE // 4):
        evidence, state = spotting.advance(run, audio[:, step * spotting.stride :][:, :size], state)
        steps.append(evidence)
    pieces = np.concatenate(steps, axis=1)
    # Loose enough for half precision.
    if np.abs(pieces - whole[:, : len(steps)]).max() > 0.03 * np.abs(whole).max():
        raise InputError(
            "The network answers differently when audio comes in pieces, so it cannot stream. Use "
            'padding="valid" along time in build_front, and in build_encoder let steps meet only '
            "in seqkit's recurrent layers."
        )
