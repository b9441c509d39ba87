"""Users' text as identifiers, string literals and comments, all in ASCII."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable

#: The keywords of the three languages, some C macros, and what the written code itself declares.
_RESERVED = frozenset(
    """
    alignas alignof and any as asm associatedtype async auto await bitand bitor bool borrowing
    break case catch char class compl concept const consteval constexpr constinit consuming
    continue decltype default defer deinit delete do double each else enum explicit export
    extension extern fallthrough false fileprivate final float for friend fun func goto guard if
    import in init inline inout int interface internal is let long mutable namespace new nil
    noexcept nonisolated not null nullptr object open operator or override package
    precedencegroup private protected protocol public register repeat requires rethrows return
    self short signed sizeof some static struct subscript super switch template this throw throws
    true try typealias typedef typeid typename typeof union unsigned using val var virtual void
    volatile when where while xor

    errno linux stderr stdin stdout unix

    abs call close copy decoded encoded equals folded getClass hashCode interpreter listOf mapOf
    max model nested newStream notify notifyAll outputsOf packed parts reset results runners
    select selfTest shaped shapes toString wait kArenaBytes kTfLiteError kTfLiteOk
    """.split()  # noqa: SIM905
)
_WIDTH = 100


def camel(text: str, capital: bool = False) -> str:
    """An identifier that recalls `text`."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    words = re.findall("[a-zA-Z0-9]+", plain)
    if not words or words[0][0].isdigit():
        words.insert(0, "the")
    # Capitals alone could be a macro.
    words = [word.lower() if word.isupper() else word for word in words]
    name = "".join(word[0].upper() + word[1:] for word in words)
    return name if capital else name[0].lower() + name[1:]


def distinct(names: Iterable[str]) -> list[str]:
    """The identifiers of one scope. One that is reserved or repeated gains a number."""
    chosen: list[str] = []
    for name in names:
        candidate, count = name, 1
        while candidate in _RESERVED or candidate in chosen:
            candidate = f"{name}{(count := count + 1)}"
        chosen.append(candidate)
    return chosen


def quoted(text: str, escape: Callable[[str], str], special: str = "") -> str:
    """A string literal. `escape` spells a character that is `special` or not printable ASCII."""

    def spelled(character: str) -> str:
        if character in '"\\':
            return "\\" + character
        return (
            character if " " <= character <= "~" and character not in special else escape(character)
        )

    # No encoding holds half of a surrogate pair.
    return '"' + "".join(map(spelled, text.encode(errors="replace").decode())) + '"'


def comment(paragraphs: Iterable[str], margin: str) -> list[str]:
    """Wrapped lines that begin with `margin`. No text can end the comment, or prolong it."""
    lines = []
    for paragraph in filter(None, paragraphs):
        text = re.sub(r"[^ -\[\]-~]", lambda found: f"U+{ord(found[0]):04X}", paragraph)
        text = re.sub(r"(?<=[*?])/|(?<=/)\*", r" \g<0>", text)
        lines += textwrap.wrap(text, _WIDTH - 8, initial_indent=margin, subsequent_indent=margin)
    return lines


def number(value: float, finite: str, nan: str, infinity: str) -> str:
    """A floating-point literal. `finite` has a place for the digits."""
    if math.isnan(value):
        return nan
    return finite.format(str(value)) if math.isfinite(value) else "-" * int(value < 0) + infinity


def listed(opening: str, items: Iterable[str], closing: str) -> str:
    """Items between brackets, on several lines if they are many. No item is ever broken."""
    items = list(items)
    if len(line := opening + ", ".join(items) + closing) <= _WIDTH - 16 and "\n" not in line:
        return line
    rows = [""]
    for item in items:
        if rows[-1] and len(rows[-1] + item) > _WIDTH - 24:
            rows.append("")
        rows[-1] += f"{item}, "
    return "\n".join([opening, indented(row.rstrip() for row in rows), closing])


def indented(lines: Iterable[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def block(opening: str, lines: Iterable[str], closing: str = "}") -> str:
    return "\n".join([opening, indented(lines), closing])


def paragraphs(*parts: str) -> str:
    """The parts that are not empty, with blank lines between them."""
    return "\n\n".join(part.strip("\n") for part in parts if part)
