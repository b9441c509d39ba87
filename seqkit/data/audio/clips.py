"""Finds clips, with or without labels, in folders, the corpus's list files and Python values."""

import numbers
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Literal

from seqkit.data.audio.decoding import Audio, checked_rate
from seqkit.data.folders import label_folders
from seqkit.data.labels import Label, label_column, label_key, labelled_rows
from seqkit.data.notices import report
from seqkit.data.reading.columns import Column
from seqkit.data.reading.files import files_in, read_lines
from seqkit.data.reading.options import FileOptions
from seqkit.data.reading.tables import Table, is_table, read_table, typed_table
from seqkit.data.reading.values import (
    as_list,
    is_column,
    is_frame,
    is_iterable,
    is_missing,
    is_path,
)
from seqkit.errors import InputError
from seqkit.options import option

Part = Literal["training", "validation", "testing"]

SILENCE, UNKNOWN, NOISE = "_silence_", "_unknown_", "_background_noise_"
_CORPUS_SPEAKER = r"([^_/]+)_nohash_"
_PATH_NAMES = ("path", "file", "file_name", "file_path", "audio", "audio_filepath", "wav", "clip")
_SPEAKER_NAMES = ("speaker", "speaker_id", "client_id")
_LISTS = {"validation_list.txt": "validation", "testing_list.txt": "testing"}
# With some that libsndfile does not read, so that those are reported as audio that failed.
_SUFFIX = re.compile(
    r"\.(wave?|wavex|bwf|flac|og[ag]|opus|mp[123]|aif[fc]?|au|snd|caf|w64|rf64|sph|nist|voc|avr|htk"
    r"|paf|pvf|sds|sd2|sf|ircam|8?svx|iff|wve|xi|mat[45]?|mpc2k|gsm|vox|m4a|aac|webm|wma|amr|3gp|raw|pcm)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Clip:
    """Labelled audio, and who spoke it if that is known."""

    audio: Audio
    label: Label
    speaker: str | None = None


def special(label: Label) -> str:
    """Equal to `SILENCE`, `UNKNOWN` or `NOISE` for those, with or without their underscores."""
    name = "_" + re.sub(r"[ -]", "_", label_key(label)).strip("_") + "_"
    return SILENCE if name in ("_noise_", "_background_") else name


def as_audio(item: Any, name: str) -> Audio:
    """A path, or samples and their rate in either order."""
    if is_path(item):
        return Audio(str(item))
    if not _is_timed(item):
        raise InputError(
            f"Audio must be a path, or (samples, rate) as soundfile.read returns; {name} is "
            f"{type(item).__name__} {item!r:.40}."
        )
    rate, array = item if isinstance(item[0], numbers.Real) else item[::-1]
    return Audio(name, array, checked_rate(rate, name))


@dataclass(frozen=True, kw_only=True)
class ClipOptions(FileOptions):
    """Those of folders of clips, and of tables that list clips."""

    path_column: str | None = option(None, "The column of audio files, if its name is unusual.")
    label_column: str | None = option(None, "The column of labels, if its name is unusual.")
    speaker_column: str | None = option(None, "The column of speakers, if its name is unusual.")
    speaker_pattern: str | None = option(
        None, "A regular expression that finds the speaker in a path. By default before _nohash_."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            re.compile(self.speaker_pattern or "")
        except re.error as error:
            raise InputError(
                "The option speaker_pattern must be a regular expression, such as /([a-z]+)_; got "
                f"{self.speaker_pattern!r}: {error}."
            ) from error


class ClipReader(ClipOptions):
    """Reads clips from any supported source."""

    def unlabelled(self, inputs: Any) -> list[Audio]:
        """A file, a folder or table of them, or `(samples, rate)`; or a list of those."""
        if not is_iterable(inputs) or is_frame(inputs) or _is_timed(inputs) or _is_samples(inputs):
            inputs = [inputs]
        found = []
        for row, item in enumerate(inputs, 1):
            if is_path(item) and str(item) and Path(item).is_dir():
                found += [Audio(str(file)) for file in _audio_files([Path(item)])[0]]
            elif _lists_clips(item):
                table = typed_table(item, self) or read_table(item, [self._path], self)
                paths = _paths(table, self._path if len(table.names) > 1 else 0, item)
                found += [as_audio(path, f"row {n}") for n, path in enumerate(paths, 1)]
            else:
                found.append(as_audio(item, f"input {row}"))
        return found

    def validation_lists(self, data: Sequence[Any]) -> tuple[Path, ...]:
        """The folders among `data` that list validation files of their own."""
        roots = [Path(source) for source in data if is_path(source) and Path(source).is_dir()]
        return tuple(root for root in roots if "validation" in _lists(root, self.encoding))

    def read(self, data: Sequence[Any], part: Part) -> list[Clip]:
        """Reads `clips, labels[, speakers]`, or any number of folders, tables and lists of rows.

        A folder with the corpus's list files gives only the files of `part`.
        """
        if len(data) in (2, 3) and all(map(is_column, data[1:])) and is_iterable(data[0]):
            columns = [list(data[0]), *map(as_list, data[1:])]
            if len(set(lengths := list(map(len, columns)))) > 1:
                raise InputError(f"Give a label for each clip; got lists of the lengths {lengths}.")
            data = [list(zip(*columns, strict=True))]
        return [clip for source in data for clip in self._clips(source, part)]

    @property
    def _path(self) -> Column:
        return Column("path_column", _PATH_NAMES, self.path_column)

    def _clips(self, source: Any, part: Part) -> Iterator[Clip]:
        if _lists_clips(source):
            yield from self._table(source)
        elif not is_path(source):
            yield from self._rows(list(source) if is_iterable(source) else [source], "the data")
        elif (path := Path(source)).is_dir():
            yield from self._folder(path, part)
        elif (listed := _LISTS.get(path.name.lower())) and path.is_file() and part != "training":
            yield from self._folder(path.parent, listed)
        else:
            problem = "is a file" if path.exists() else "does not exist"
            raise InputError(
                f"{path} {problem}. Give a folder with a subfolder for each label, or a table."
            )

    def _table(self, data: Any) -> Iterator[Clip]:
        label = label_column(self.label_column, "command", "word", "keyword")
        table = read_table(data, [self._path, label], self)
        columns = [_paths(table, self._path, data), table.values(label)]
        speaker = Column("speaker_column", _SPEAKER_NAMES, self.speaker_column)
        if self.speaker_column or speaker.matches(table.names):
            columns.append(table.values(speaker))
        return self._rows(list(zip(*columns, strict=True)), table.source)

    def _rows(self, rows: list[Any], source: str) -> Iterator[Clip]:
        for row in rows:
            if not isinstance(row, tuple | list) or len(row) not in (2, 3):
                raise InputError(
                    "Data must be a folder for each label, a table, rows of (clip, label) or "
                    "(clip, label, speaker), or clips and labels as two arguments; got "
                    f"{row!r:.60}."
                )
        kept, labels = labelled_rows(as_list(row[1] for row in rows), source)
        for (number, row), label in zip(compress(enumerate(rows, 1), kept), labels, strict=True):
            audio = as_audio(row[0], f"clip {number}")
            speaker, *_ = *as_list(row[2:]), None
            if is_missing(speaker):
                yield Clip(audio, label, None if audio.rate else self._speaker(Path(audio.name)))
            else:  # Ann and ANN must not end up on two sides of a split.
                yield Clip(audio, label, label_key(str(speaker).strip()))

    def _folder(self, root: Path, part: str) -> list[Clip]:
        if special(root.resolve().name) in (NOISE, SILENCE):
            return [Clip(audio, NOISE) for audio in self.unlabelled(root)]
        folders = label_folders(
            root,
            "audio files",
            nested=bool(self.speaker_pattern),
            instead=", or set speaker_pattern if those are speakers",
        )
        for folder in folders:
            is_wrapper = len(folders) == 1 and not any(map(_is_audio, folder.iterdir()))
            if _list_files(folder) or (is_wrapper and any(p.is_dir() for p in folder.iterdir())):
                raise InputError(
                    f"{folder} would be one label, but seems to hold the labels' folders. "
                    "Give it instead."
                )
        loose = [str(path) for path in sorted(root.glob("[!.]*")) if _is_audio(path)]
        report(loose, "Audio files left out, since they are in no label's folder")
        lists = _lists(root, self.encoding)
        if lists and part not in (*lists, "training"):
            raise InputError(
                f"{root} has no {part}_list.txt, so its other files are for training. Add one, "
                "or give the path of the list that it has."
            )
        clips, keys, tested = [], set(), set()
        for folder, files in zip(folders, _audio_files(folders), strict=True):
            for file in files:
                inside = file.relative_to(root)
                keys.add(key := _key(inside.as_posix()))
                # The testing list wins over the validation list.
                own = next((name for name in sorted(lists) if key in lists[name]), "training")
                if own == "testing":
                    tested.add(self._speaker(inside))
                if own == part or not lists:
                    clips.append(Clip(Audio(str(file)), folder.name, self._speaker(inside)))
        for name, listed in lists.items():
            # An empty list, or one in another form, would let its files be trained on.
            if listed.isdisjoint(keys):
                raise InputError(
                    f"No line of {root / name}_list.txt names a file there. Each must be a path "
                    f"such as yes/0a7c2a8d_nohash_0.wav; got {min(listed, default='')!r:.60}."
                )
            report(sorted(listed - keys), f"Lines of {name}_list.txt that name no file")
        if part == "training":
            shared = {clip.speaker for clip in clips if clip.speaker and clip.speaker in tested}
            report(sorted(shared), "Speakers in testing_list.txt whose other clips are trained on")
        return clips

    def _speaker(self, path: Path) -> str | None:
        found = re.search(self.speaker_pattern or _CORPUS_SPEAKER, path.as_posix())
        return found and found[found.lastindex or 0]


def _lists_clips(source: Any) -> bool:
    return is_table(source) if is_path(source) else is_frame(source)


def _paths(table: Table, column: Column | int, data: Any) -> list[Any]:
    """A column of clips. A file's paths start at its own folder, or else at the working one."""
    if not is_path(data):
        return table.values(column)
    paths = [str(cell or "").strip().replace("\\", "/") for cell in table.values(column)]
    if "" in paths:
        raise InputError(f"Row {paths.index('') + 1} of {data} names no clip. Fill or remove it.")
    folder = Path(data).parent
    if not any((folder / path).is_file() for path in paths) and any(map(os.path.isfile, paths)):
        folder = Path()
    return [str(folder / path) for path in paths]


def _audio_files(folders: list[Path]) -> list[list[Path]]:
    """The audio files of each folder. The others are counted."""
    audio, others = [], []
    for folder in folders:
        files = files_in(folder)
        audio.append([file for file in files if _is_audio(file)])
        if not audio[-1]:
            raise InputError(f"The folder {folder} has no audio files. Add some or remove it.")
        # The corpus keeps a README among its noise recordings.
        others += [str(file) for file in files if not _is_audio(file) and file.stem != "README"]
    report(others, "Files left out, since their names are not those of audio")
    return audio


def _is_audio(path: Path) -> bool:
    return bool(_SUFFIX.fullmatch(path.suffix))


def _lists(root: Path, encoding: str | None) -> dict[str, set[str]]:
    """The files in each of the corpus's lists. Some copies keep those beside `root`."""
    lists, own = {}, _list_files(root)
    for path in own or _list_files(root.resolve().parent):
        lines = [line.strip().strip('"') for line in read_lines(path, encoding)]
        lines = [line.replace("\\", "/") for line in lines if line and not line.startswith("#")]
        if own or any((root / line).parent.is_dir() for line in lines if "/" in line):
            lists[_LISTS[path.name.lower()]] = set(map(_key, lines))
    return lists


def _list_files(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*_[lL][iI][sS][tT].*") if path.name.lower() in _LISTS]


def _key(path: str) -> str:
    """Equal for a listed path and its file, also after a copy to Windows or to another format."""
    return label_key(posixpath.splitext(posixpath.normpath(path.replace("\\", "/")))[0])


def _is_timed(item: Any) -> bool:
    """Whether `item` is samples and a rate."""
    if not (isinstance(item, tuple | list) and len(item) == 2):
        return False
    return any(isinstance(a, numbers.Real) and is_iterable(b) for a, b in (item, item[::-1]))


def _is_samples(item: Any) -> bool:
    return getattr(getattr(item, "dtype", None), "kind", "O") in "fiu"
