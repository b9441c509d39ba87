"""The matrix product that every cell's kernel calls, and the packing of weights for it.

A BLAS call would repack the recurrent weights at every step. Here they are packed once for the
whole sequence, into panels that are as wide as a tile of registers. Each result adds up its terms
in the same order whatever the number of rows, so a row's neighbours never change it.
"""

from functools import cache

from llvmlite import ir

from seqkit.kernels.cpu import threads
from seqkit.kernels.cpu.assembly import INT, Function, Pointer, Value, Variable
from seqkit.kernels.cpu.compiler import Library, Target
from seqkit.kernels.cpu.division import LEAST_FOR_A_MEMBER

#: `c[m, n] (+)= a[m, k] @ b[k, n]`. The `_row`, `_column` and `_panel` arguments are strides.
#: Rows of `b` and `c` must have room for a whole number of vectors. On an odd `turn` the panels are
#: taken last to first, which begins with those that the turn before left in the cache.
MULTIPLY = "m n k a a_row a_column b b_row b_panel c c_row accumulate turn".split()  # noqa: SIM905
#: The same, with the columns shared among a `team` of threads whose mailboxes are consecutive.
SHARE = [*MULTIPLY, "mailboxes", "team"]
#: Copies `source[k, n]` into panels. One of its strides must be 1.
PACK = ["k", "n", "source", "source_row", "source_column", "panels"]

_TILE_ROWS = 6
# Keeps a slice of a panel in the second-level cache while all the rows pass over it.
_DEPTH = 1024


def panel_width(target: Target) -> int:
    """Columns in a tile, leaving registers for a row of `b` and an element of `a`."""
    return (target.registers - 1) // (_TILE_ROWS + 1) * target.lanes


def packed_size(target: Target, k: int, n: int) -> int:
    return k * -(-n // panel_width(target)) * panel_width(target)


@cache
def library(target: Target) -> Library:
    module = ir.Module()
    with Function(module, "multiply", MULTIPLY) as f:
        _multiply(f, target)
    with Function(module, "share", SHARE) as f:
        _share(f, target)
    with Function(module, "pack", PACK) as f:
        _pack(f, target)
    return Library(module, target)


def _share(f: Function, target: Target) -> None:
    width, multiply = panel_width(target), f.address("multiply")
    panels = (f["n"] + (width - 1)) // width
    worthwhile = f["m"] * f["n"] * f["k"] // LEAST_FOR_A_MEMBER
    members = f["team"].at_most(panels).at_most(worthwhile).at_least(1)

    def part(member: Value) -> list[Value | Pointer]:
        first, stop = (panels * count // members for count in (member, member + 1))
        changes: dict[str, Value | Pointer] = {
            "n": (stop * width).at_most(f["n"]) - first * width,
            "b": f.pointer("b") + first * f["b_panel"],
            "c": f.pointer("c") + first * width,
        }
        return [changes.get(name, f[name]) for name in MULTIPLY]

    for member in f.range(1, members):
        mailbox = f.pointer("mailboxes", INT) + member * threads.MAILBOX
        threads.post(mailbox, multiply, f.record(part(member), at=mailbox + threads.SPARE))
    f.call(multiply, f.record(part(f.integer(0))))
    for member in f.range(1, members):
        threads.join(f, target, f.pointer("mailboxes", INT) + member * threads.MAILBOX)
    with f.when((members > 1) & (f["m"] <= _TILE_ROWS)):
        _fetch(f, f.pointer("c"), f["c_row"], f["n"])


def _fetch(f: Function, matrix: Pointer, stride: Value, columns: Value) -> None:
    """Ask for all of a few rows at once. From another core's cache, one by one is slow."""
    for row in f.range(0, f["m"]):
        for column in f.range(0, columns, 16):
            (matrix + row * stride + column).prefetch()


def _multiply(f: Function, target: Target) -> None:
    width, lanes = panel_width(target), target.lanes
    panels = (f["n"] + (width - 1)) // width
    with f.when((f["m"] <= _TILE_ROWS) & f["a_column"].equals(1)):
        _fetch(f, f.pointer("a"), f["a_row"], f["k"])
    # Tiles of even height: 16 rows are 6 + 5 + 5, and no tile is too short to fill the pipelines.
    tiles = (f["m"] + (_TILE_ROWS - 1)) // _TILE_ROWS
    short, taller = f["m"] // tiles.at_least(1), f["m"] % tiles.at_least(1)
    for first in f.range(0, f["k"], _DEPTH):
        depth = (f["k"] - first).at_most(_DEPTH)
        accumulate = (f["accumulate"] + first) > 0
        for index in f.range(0, panels):
            panel = (f["turn"] & 1).equals(0).select(index, panels - 1 - index)
            column = panel * width
            vectors = ((f["n"] - column).at_most(width) + (lanes - 1)) // lanes
            b = f.pointer("b") + panel * f["b_panel"] + first * f["b_row"]
            for tile in f.range(0, tiles):
                row = tile * short + tile.at_most(taller)
                height = (tile < taller).select(short + 1, short)
                a = f.pointer("a") + row * f["a_row"] + first * f["a_column"]
                c = f.pointer("c") + row * f["c_row"] + column
                for rows in range(1, _TILE_ROWS + 1):
                    for count in range(1, width // lanes + 1):
                        with f.when((height * 8 + vectors).equals(rows * 8 + count)):
                            _tile(f, a, b, c, (rows, count, lanes), depth, accumulate)


def _tile(
    f: Function,
    a: Pointer,
    b: Pointer,
    c: Pointer,
    shape: tuple[int, int, int],
    depth: Value,
    accumulate: Value,
) -> None:
    rows, vectors, lanes = shape
    sums = {(i, j): Variable(f.floats(0, lanes)) for i in range(rows) for j in range(vectors)}
    results = {(i, j): c + f["c_row"] * i + j * lanes for i, j in sums}
    for result in results.values():
        result.prefetch(write=True)
    for k in f.range(0, depth):
        right = [(b + k * f["b_row"] + j * lanes).load(lanes) for j in range(vectors)]
        for i in range(rows):
            left = (a + f["a_row"] * i + k * f["a_column"]).load(1).spread(lanes)
            for j in range(vectors):
                sums[i, j].value = left.intrinsic("fmuladd", right[j], sums[i, j].value)
    with f.when(accumulate):
        for at, result in results.items():
            sums[at].value += result.load(lanes)
    for at, result in results.items():
        result[0] = sums[at].value


def _pack(f: Function, target: Target) -> None:
    width, lanes = panel_width(target), target.lanes
    for row in f.range(0, f["k"], lanes):
        for column in f.range(0, f["n"], lanes):
            source = f.pointer("source") + row * f["source_row"] + column * f["source_column"]
            panel = f.pointer("panels") + (column // width * f["k"] + row) * width + column % width
            rows, columns = (f["k"] - row).at_most(lanes), (f["n"] - column).at_most(lanes)
            with f.either((rows + columns).equals(2 * lanes)) as (whole, edge):
                with whole:
                    _pack_square(f, source, panel, lanes, width)
                with edge:
                    for i in f.range(0, rows):
                        panel[i * width] = f.floats(0, lanes)
                        for j in f.range(0, columns):
                            at = i * f["source_row"] + j * f["source_column"]
                            panel[i * width + j] = source[at]


def _pack_square(f: Function, source: Pointer, panel: Pointer, lanes: int, width: int) -> None:
    with f.either(f["source_column"].equals(1)) as (straight, transposed):
        with straight:
            for i in range(lanes):
                panel[i * width] = (source + f["source_row"] * i).load(lanes)
        with transposed:
            square = [(source + f["source_column"] * j).load(lanes) for j in range(lanes)]
            # Riffling the two halves together, log2(lanes) times, transposes a square.
            half = lanes // 2
            orders = [[at + i // 2 + i % 2 * lanes for i in range(lanes)] for at in (0, half)]
            for _ in range(half.bit_length()):
                pairs = zip(square[:half], square[half:], strict=True)
                square = [low.shuffle(high, order) for low, high in pairs for order in orders]
            for i in range(lanes):
                panel[i * width] = square[i]
