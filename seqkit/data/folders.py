"""Finds the labels in a folder that has a subfolder for each."""

from collections import Counter
from pathlib import Path

from seqkit.data.reading.files import is_hidden
from seqkit.errors import InputError

_SPLIT_NAMES = {"train", "training", "test", "testing", "dev", "val", "valid", "validation", "eval"}


def label_folders(
    root: Path, things: str, other: str = "", nested: bool = False, instead: str = ""
) -> list[Path]:
    """The subfolders of `root`, unless they are splits or sources of the data rather than labels.

    Args:
        things, other, instead: For messages: what the files hold, what else could be given, and
            what else could be done about shared subfolders.
        nested: Whether the labels are known to share subfolders, such as one for each speaker.
    """
    folders = _subfolders(root)
    if not folders:
        raise InputError(
            f"{root} has no subfolders. Put the {things} of each label in a folder of that "
            f"name{other}."
        )
    inner = {folder: [path.name for path in _subfolders(folder)] for folder in folders}
    counts = Counter(name for names in inner.values() for name in names if not nested)
    splits = [folder for folder in folders if folder.name.lower() in _SPLIT_NAMES]
    # One name alone proves nothing: "train" is also a vehicle, and "valid" a verdict.
    outer = [folder for folder in splits if inner[folder]] or [
        folder for folder in folders if sum(counts[name] > 1 for name in inner[folder]) > 1
    ]
    names = [folder.name for folder in folders[:10]]
    if outer:
        example = min(outer, key=lambda folder: not folder.name.lower().startswith("train"))
        raise InputError(
            f"The labels in {root} would be {names}, but {example} has the subfolders "
            f"{inner[example][:10]}. If those are the labels, give {example} instead. Otherwise "
            f"move the {things} up into their label's folder{instead}."
        )
    if splits == folders:
        raise InputError(
            f"The folders {names} in {root} are splits, not labels. Put the {things} of each label "
            f"in a subfolder of a split, and give that split, such as {folders[-1]}."
        )
    return folders


def _subfolders(folder: Path) -> list[Path]:
    return [p for p in sorted(folder.iterdir()) if p.is_dir() and not is_hidden(p.name)]
