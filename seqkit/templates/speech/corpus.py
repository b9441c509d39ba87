"""Chooses the labels, drops the clips that cannot be used, and splits the rest by speaker."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from seqkit.data.audio.clips import NOISE, SILENCE, UNKNOWN, Clip, ClipReader, special
from seqkit.data.audio.spotting import CommandSpotting
from seqkit.data.labels import find_classes, label_key
from seqkit.data.notices import report, warn
from seqkit.data.splits import hold_out
from seqkit.errors import InputError
from seqkit.options import suggest
from seqkit.templates.speech.config import SpeechCommandsConfig

_SHORTEST_SECONDS = 0.05
# With fewer, the voice that is held out would be missed in training.
_LEAST_SPEAKERS = 4


def spotting_for(clips: Sequence[Clip], config: SpeechCommandsConfig) -> CommandSpotting:
    """The preprocessor, whose labels are the commands, silence and unknown."""
    keys = {label: label_key(label) for label in dict.fromkeys(clip.label for clip in clips)}
    keys = {label: key for label, key in keys.items() if special(label) != NOISE}
    wanted = {label_key(word.strip()) for word in (config.words or "").split(",") if word.strip()}
    if missing := sorted(wanted - set(keys.values())):
        raise InputError(
            f"The option words has {missing[0]!r}, and no clip has that label. "
            + suggest(missing[0], keys.values())
        )
    wanted = wanted or {key for key in keys.values() if special(key) not in (SILENCE, UNKNOWN)}
    commands = [clip.label for clip in clips if keys.get(clip.label) in wanted]
    # The two keep the data's spelling, if it has them.
    spelled = {special(label): label for label, key in keys.items() if key not in wanted}
    others = [spelled.get(name, name) for name in (SILENCE, UNKNOWN)]
    labels = find_classes(commands + 2 * others)
    silence, unknown = map(labels.index, others)
    return CommandSpotting(
        labels,
        silence,
        unknown,
        open_ended=bool(config.words),
        rate=config.sample_rate,
        threshold=config.threshold,
        reader=ClipReader.of(config).for_files(),
    )


def require_every_command(clips: Sequence[Clip], spotting: CommandSpotting) -> None:
    """A network that trains on without a command forgets it, and validation would not show that."""
    present = {*spotting.classes(clips), spotting.silence, spotting.unknown}
    if missing := [label for at, label in enumerate(spotting.labels) if at not in present]:
        raise InputError(
            f"There are no clips of {missing[:20]}, which the model would forget. Train on with "
            "clips of every command, or train a new model."
        )


def usable(clips: list[Clip], spotting: CommandSpotting) -> list[Clip]:
    """The clips that can be decoded and hold something. A label must not lose all of its own."""
    unreadable, empty, kept = [], [], []
    targets = spotting.classes(clips)
    for clip, target in zip(clips, targets, strict=True):
        try:
            samples = clip.audio.samples(spotting.rate)
        except InputError as error:
            if clip.audio.rate:  # A bad array is a mistake in the calling program.
                raise
            unreadable.append(str(error))
            continue
        is_long_enough = len(samples) >= _SHORTEST_SECONDS * spotting.rate
        if is_long_enough and (target == spotting.silence or samples.any()):
            kept.append(clip)
        else:
            empty.append(clip.audio.name)
    report(unreadable, "Files left out, since they cannot be read")
    report(empty, f"Clips left out, since they are blank or under {_SHORTEST_SECONDS} s")
    if lost := sorted(set(targets) - set(spotting.classes(kept)) - {spotting.silence}):
        cause = unreadable[0] if unreadable else f"{empty[0]} is blank or too short. Record more."
        raise InputError(f"No clip of {spotting.labels[lost[0]]!r} can be used. {cause}")
    return kept


def listed(
    data: Sequence[Any], validation: Sequence[Any], spotting: CommandSpotting, reader: ClipReader
) -> list[Clip]:
    """The validation clips that are given, or that the corpus lists. There may be none."""
    if not (sources := validation or reader.validation_lists(data)):
        return []
    return usable(replace(spotting, reader=reader).read(sources, "validation"), spotting)


def split(
    clips: list[Clip], spotting: CommandSpotting, share: float, seed: int
) -> tuple[list[Clip], list[Clip]]:
    """Training and validation clips, with no speaker among both wherever that can be had."""
    noises = [clip for clip in clips if special(clip.label) == NOISE]
    clips = [clip for clip in clips if special(clip.label) != NOISE]
    targets = spotting.classes(clips)
    spoken = targets != spotting.silence
    report(
        [clip.audio.name for clip in compress(clips, spoken) if clip.speaker is None],
        "Clips of no known speaker, who may then be validated on too; see speaker_pattern",
    )
    voices = {(clip.speaker, clip.label) for clip in compress(clips, spoken) if clip.speaker}
    if len({label for _, label in voices}) > 1 and len(dict(voices)) == len(voices):
        warn(
            f"Each speaker, such as {min(dict(voices))!r}, has one label only. If that is not so, "
            "the folders or speaker_pattern are wrong, and voices are in both parts of the split."
        )
    groups = [os.fsencode(clip.speaker) if clip.speaker else _identity(clip) for clip in clips]
    held = hold_out(list(targets), groups, share, seed)
    if len(set(compress(groups, spoken))) < _LEAST_SPEAKERS or not held[spoken].any():
        held = hold_out(list(targets), list(map(_identity, clips)), share, seed)
        how = "other clips of the same" if held.any() else "the training clips"
        warn(f"Too few speakers to hold any out: validating on {how}.")
    return [*compress(clips, ~held), *noises], list(compress(clips, held)) or clips


def report_overlap(train: list[Clip], validation: list[Clip]) -> None:
    heard = {clip.speaker for clip in train}
    shared = {clip.speaker for clip in validation if clip.speaker and clip.speaker in heard}
    report(sorted(shared), "Speakers in both the training and the validation data")
    files = [
        {os.path.abspath(c.audio.name) for c in part if not c.audio.rate}
        for part in (train, validation)
    ]
    report(sorted(files[0] & files[1]), "Files in both the training and the validation data")


def _identity(clip: Clip) -> bytes:
    """Equal for copies of a clip, wherever they lie."""
    audio = clip.audio
    content = np.asarray(audio.array).tobytes() if audio.rate else Path(audio.name).read_bytes()
    return hashlib.blake2b(content).digest()
