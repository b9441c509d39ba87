"""Just enough sugar over llvmlite to write kernels as ordinary-looking Python.

Running that Python emits code: `for i in k.range(n)` runs its body once, and emits a loop.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir

FLOAT, INT, BYTE, POINTER = ir.FloatType(), ir.IntType(64), ir.IntType(8), ir.PointerType()


def vector(lanes: int, element: Any = FLOAT) -> Any:
    return ir.VectorType(element, lanes)


def _arithmetic(
    integer: str, floating: str = "", reflected: bool = False
) -> Callable[..., "Value"]:
    def method(self: "Value", other: "Value | float") -> "Value":
        operands = (self.raw, self.like(other).raw)[:: -1 if reflected else 1]
        if self.is_float:
            # Multiplications may fuse with additions; nothing else may be reordered.
            return self.wrap(getattr(self.builder, floating)(*operands, flags=["contract"]))
        return self.wrap(getattr(self.builder, integer)(*operands))

    return method


def _comparison(symbol: str) -> Callable[..., "Value"]:
    def method(self: "Value", other: "Value | float") -> "Value":
        compare = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self.wrap(compare(symbol, self.raw, self.like(other).raw))

    return method


class Value:
    """An integer, a truth value, a float, or a vector of one of them."""

    def __init__(self, builder: Any, raw: Any) -> None:
        self.builder, self.raw = builder, raw

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", reflected=True)
    __floordiv__, __mod__ = _arithmetic("sdiv"), _arithmetic("srem")
    __and__, __or__ = _arithmetic("and_"), _arithmetic("or_")
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("ashr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals, differs = _comparison("=="), _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("This value is known only when the kernel runs: use `when` or `select`.")

    @property
    def is_float(self) -> bool:
        return getattr(self.raw.type, "element", self.raw.type) == FLOAT

    def wrap(self, raw: Any) -> "Value":
        return Value(self.builder, raw)

    def like(self, other: "Value | float") -> "Value":
        """`other`, as a constant of this value's type if it is a Python number."""
        return other if isinstance(other, Value) else self.wrap(self.raw.type(other))

    def select(self, yes: "Value", no: "Value | float") -> "Value":
        return self.wrap(self.builder.select(self.raw, yes.raw, yes.like(no).raw))

    def at_most(self, limit: "Value | float") -> "Value":
        """The smaller of the two. A NaN stays a NaN."""
        return (self > limit).select(self.like(limit), self)

    def at_least(self, limit: "Value | float") -> "Value":
        return (self < limit).select(self.like(limit), self)

    def convert(self, instruction: str, element: Any) -> "Value":
        target = vector(self.raw.type.count, element)
        return self.wrap(getattr(self.builder, instruction)(self.raw, target))

    def shuffle(self, other: "Value", lanes: Sequence[int]) -> "Value":
        order = vector(len(lanes), ir.IntType(32))(list(lanes))
        return self.wrap(self.builder.shuffle_vector(self.raw, other.raw, order))

    def spread(self, lanes: int) -> "Value":
        """A vector of one lane, repeated."""
        return self.shuffle(self, [0] * lanes)

    def intrinsic(self, name: str, *others: "Value") -> "Value":
        """Call an elementwise LLVM intrinsic on vectors of floats."""
        name = f"llvm.{name}.v{self.raw.type.count}f32"
        args = [value.raw for value in (self, *others)]
        return self.wrap(_call(self.builder, name, self.raw.type, args))

    def sum(self) -> "Value":
        """The sum of the lanes, as a vector of one lane."""
        lanes = self.raw.type.count
        if lanes == 1:
            return self
        half = (lanes + 1) // 2
        # For an odd count the upper half runs over into the vector of zeros.
        low, high = (self.shuffle(self.like(0), range(at, at + half)) for at in (0, half))
        return (low + high).sum()


def _call(builder: Any, name: str, result: Any, args: Sequence[Any]) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    callee = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(callee, args)


class Pointer:
    """The address of floats, integers or bytes. Offsets count elements."""

    def __init__(self, builder: Any, raw: Any, element: Any) -> None:
        self.builder, self.raw, self.element = builder, raw, element

    def __add__(self, offset: Value | int) -> "Pointer":
        index = offset.raw if isinstance(offset, Value) else INT(offset)
        moved = self.builder.gep(self.raw, [index], source_etype=self.element)
        return Pointer(self.builder, moved, self.element)

    def __getitem__(self, offset: Value | int) -> Value:
        return Value(self.builder, self.builder.load((self + offset).raw, typ=self.element))

    def __setitem__(self, offset: Value | int, value: Value | float) -> None:
        raw = value.raw if isinstance(value, Value) else self.element(value)
        self.builder.store(raw, (self + offset).raw, align=4)

    def load(self, lanes: int) -> Value:
        return Value(self.builder, self.builder.load(self.raw, typ=vector(lanes), align=4))

    def acquire(self) -> Value:
        """Read an integer that another thread writes, and see all that it wrote before."""
        return Value(self.builder, self.builder.load_atomic(self.raw, "acquire", 8, typ=INT))

    def release(self, value: int) -> None:
        self.builder.store_atomic(INT(value), self._typed(), "release", 8)

    def swap(self, old: int, new: int) -> Value:
        """Atomically replace `old` by `new`, and say whether it was there."""
        result = self.builder.cmpxchg(self._typed(), INT(old), INT(new), "acquire", "monotonic")
        return Value(self.builder, self.builder.extract_value(result, 1))

    def _typed(self) -> Any:
        # llvmlite's atomic writes do not take opaque pointers.
        return self.builder.inttoptr(self.builder.ptrtoint(self.raw, INT), INT.as_pointer())

    def prefetch(self, write: bool = False) -> None:
        flags = [ir.IntType(32)(flag) for flag in (int(write), 3, 1)]  # All caches; data.
        _call(self.builder, "llvm.prefetch.p0", ir.VoidType(), [self.raw, *flags])


class Variable:
    """A value that a loop changes. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self.builder = initial.builder
        with self.builder.goto_entry_block():
            self.slot = self.builder.alloca(initial.raw.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self.builder, self.builder.load(self.slot))

    @value.setter
    def value(self, value: Value) -> None:
        self.builder.store(value.raw, self.slot)


class Function:
    """A function under construction. It takes one array of integers: sizes and addresses."""

    def __init__(self, module: Any, name: str, parameters: Sequence[str]) -> None:
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER]), name)
        function.attributes.add("nounwind")
        function.attributes.add("noinline")
        self.builder = ir.IRBuilder(function.append_basic_block())
        array = Pointer(self.builder, function.args[0], INT)
        self.arguments = {name: array[index] for index, name in enumerate(parameters)}
        #: What follows the named parameters.
        self.rest = array + len(parameters)
        self._continue_in(function.append_basic_block())

    def __enter__(self) -> "Function":
        return self

    def __exit__(self, *_: object) -> None:
        self.builder.ret_void()

    def __getitem__(self, name: str) -> Value:
        return self.arguments[name]

    def pointer(self, name: str, element: Any = FLOAT) -> Pointer:
        return Pointer(self.builder, self.builder.inttoptr(self[name].raw, POINTER), element)

    def integer(self, value: Value | Pointer | int) -> Value:
        if isinstance(value, Pointer):
            return Value(self.builder, self.builder.ptrtoint(value.raw, INT))
        return value if isinstance(value, Value) else Value(self.builder, INT(value))

    def floats(self, value: float, lanes: int) -> Value:
        return Value(self.builder, vector(lanes)(value))

    def array(self, element: Any, size: int) -> Pointer:
        with self.builder.goto_entry_block():
            return Pointer(self.builder, self.builder.alloca(element, size), element)

    def when(self, condition: Value) -> Any:
        return self.builder.if_then(condition.raw)

    def either(self, condition: Value) -> Any:
        """Gives two context managers: for when `condition` holds, and for when it does not."""
        return self.builder.if_else(condition.raw)

    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A while loop."""
        test, body, done = (self.builder.append_basic_block() for _ in range(3))
        self._continue_in(test)
        self.builder.cbranch(condition().raw, body, done)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(done)

    def range(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        index = Variable(self.integer(start))
        for _ in self.repeat(lambda: index.value < stop if step > 0 else index.value > stop):
            yield index.value
            index.value += step

    def record(self, values: Sequence[Value | Pointer | int], at: Pointer | None = None) -> Value:
        """Write the arguments for a `Function`, by default on the stack, and give their address."""
        array = at or self.array(INT, len(values))
        for index, value in enumerate(values):
            array[index] = self.integer(value)
        return self.integer(array)

    def call(self, function: Value, arguments: Value) -> None:
        """Call a `Function`, given its address and that of its arguments."""
        signature = ir.FunctionType(ir.VoidType(), [POINTER]).as_pointer()
        callee = self.builder.inttoptr(function.raw, signature)
        self.builder.call(callee, [self.builder.inttoptr(arguments.raw, POINTER)])

    def address(self, name: str) -> Value:
        """That of an earlier function in this module."""
        return Value(self.builder, self.builder.ptrtoint(self.builder.module.globals[name], INT))

    def intrinsic(self, name: str, *pointers: Pointer) -> None:
        _call(self.builder, f"llvm.{name}", ir.VoidType(), [pointer.raw for pointer in pointers])

    def _continue_in(self, block: Any) -> None:
        self.builder.branch(block)
        self.builder.position_at_end(block)
