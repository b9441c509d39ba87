"""The options that settle what a file does not say about itself."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from seqkit.errors import InputError
from seqkit.options import Options, option


@dataclass(frozen=True, kw_only=True)
class FileOptions(Options):
    """How the files of one call were saved. A task's options and its reader both extend this."""

    encoding: str | None = option(None, "The encoding of files that are not Unicode, as in cp1252.")
    separator: str | None = option(None, "What parts a table's cells: a character, tab or space.")
    quotes: bool = option(True, "Whether double quotes in a table enclose cells, as in CSV.")
    sheet: str | None = option(None, "The name of the sheet to read in a workbook.")

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name == "sheet" or field.name.endswith(("_column", "_columns")):
                object.__setattr__(self, field.name, _as_written(value))
        super().__post_init__()
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError) as error:
            raise InputError(
                "The option encoding must name one that Python knows, such as cp1252, cp1251 or "
                f"shift_jis; got {self.encoding!r}."
            ) from error
        if self.mark and (len(self.mark) != 1 or self.mark in '"\r\n'):
            raise InputError(
                f"The option separator must be one character, tab or space; got {self.mark!r}."
            )

    @classmethod
    def of(cls, config: Any) -> Self:
        """These options, from among those of a template."""
        return cls(**{field.name: getattr(config, field.name) for field in fields(cls)})

    @property
    def mark(self) -> str | None:
        """`separator` as a character."""
        return {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "", self.separator)

    def for_files(self, config: "FileOptions | None" = None) -> Self:
        """The same columns, for the files that `config` describes, or else for any.

        A model keeps the second kind: an encoding that it remembered would garble a UTF-8 file.
        """
        return replace(self, **vars(FileOptions.of(config or FileOptions())))


@dataclass(frozen=True, kw_only=True)
class TimeOptions(FileOptions):
    """Those of a table that has times."""

    time_column: str | None = option(None, "The columns of times, with commas between them.")
    day_first: bool | None = option(None, "Whether 01/02/2024 is in February, if nothing shows it.")


def _as_written(name: Any) -> Any:
    """From Python, a name may come as a number, and several as a list."""
    if isinstance(name, list | tuple):
        return ",".join(map(str, name))
    return str(name) if type(name) is int else name
