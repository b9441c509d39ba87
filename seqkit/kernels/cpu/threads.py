"""Helper threads that take jobs from native code, within a fraction of a microsecond.

Each helper watches a mailbox. Whoever posts a job takes it back if no helper has begun it, so a
helper that is asleep, busy or gone can cost time, but can never stall a pass or change a result.
"""

import ctypes
import os
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from seqkit.errors import InputError
from seqkit.kernels.cpu.assembly import INT, Function, Pointer, Value, Variable
from seqkit.kernels.cpu.compiler import Library, Target

#: Integers in a mailbox, the first few of which are these.
MAILBOX = 32
_STATE, _FUNCTION, _ARGUMENTS, SPARE = range(4)
_MANNED, _ENGAGED, _YIELD = range(MAILBOX - 3, MAILBOX)
_IDLE, _POSTED, _TAKEN = range(3)
# The jobs themselves follow these arguments.
_FORK = ["function", "job_size", "count", "threads", "mailboxes", "spacing"]


class OpenMP(NamedTuple):
    """A backend's pool. Its idle threads spin for milliseconds, so ours would wait for a core."""

    #: `GOMP_parallel`, which every OpenMP runtime on Linux has.
    parallel: Any
    threads: Callable[[], int]


#: A backend that has one puts it here, and its threads then stand in for the helpers.
pools: list[OpenMP] = []
if hasattr(os, "register_at_fork"):  # A child would wait for ever for its parent's threads.
    os.register_at_fork(after_in_child=pools.clear)


def available() -> int:
    if setting := os.environ.get("SEQKIT_NUM_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise InputError(f"SEQKIT_NUM_THREADS must be a positive integer, not {setting!r}.")
        return int(setting)
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def post(mailbox: Pointer, function: Value, arguments: Value) -> None:
    mailbox[_FUNCTION], mailbox[_ARGUMENTS] = function, arguments
    (mailbox + _STATE).release(_POSTED)


def join(f: Function, target: Target, mailbox: Pointer) -> None:
    """Return once the mailbox's job is done, here or by its helper."""
    spins = Variable(f.integer(0))
    for _ in f.repeat(lambda: (mailbox + _STATE).acquire().differs(_IDLE)):
        _take(f, mailbox, spins)
        _pause(f, target, mailbox, spins)


def _take(f: Function, mailbox: Pointer, spins: Variable) -> None:
    state = mailbox + _STATE
    with f.when(state.acquire().equals(_POSTED)), f.when(state.swap(_POSTED, _TAKEN)):
        f.call(mailbox[_FUNCTION], mailbox[_ARGUMENTS])
        state.release(_IDLE)
        spins.value = f.integer(0)


def _patience(target: Target) -> int:
    """Turns of a waiting loop in about 100 microseconds."""
    return 5_000 if target.is_x86 else 100_000


def _pause(f: Function, target: Target, mailbox: Pointer, spins: Variable) -> None:
    spins.value += 1
    if target.is_x86:
        f.intrinsic("x86.sse2.pause")
    # The thread that this one waits for may need this very core.
    with f.when(spins.value > _patience(target)):
        f.call(mailbox[_YIELD], f.integer(0))


@cache
def library(target: Target) -> Library:
    module = ir.Module()
    with Function(module, "serve", ["mailbox"]) as f:
        mailbox, spins = f.pointer("mailbox", INT), Variable(f.integer(0))
        # Lingering a little saves waking up when calls come in quick succession.
        engaged = (mailbox + _ENGAGED).acquire
        for _ in f.repeat(lambda: (spins.value < _patience(target)) | (engaged() > 0)):
            _pause(f, target, mailbox, spins)
            _take(f, mailbox, spins)
    with Function(module, "fork", _FORK) as f:
        done = Variable(f.integer(0))
        for _ in f.repeat(lambda: done.value < f["count"]):
            wave = (f["count"] - done.value).at_most(f["threads"])
            first = f.integer(f.rest) + done.value * f["job_size"]
            mailboxes, spacing = f.pointer("mailboxes", INT), f["spacing"] * MAILBOX
            for thread in f.range(1, wave):
                post(mailboxes + thread * spacing, f["function"], first + thread * f["job_size"])
            f.call(f["function"], first)
            for thread in f.range(1, wave):
                join(f, target, mailboxes + thread * spacing)
            done.value += wave
    # Each thread of an OpenMP team mans a mailbox; the first leads. The fork's arguments follow.
    with Function(module, "region", ["mailboxes", "size"]) as f:
        leader, index = f.pointer("mailboxes", INT), Variable(f.integer(0))
        for _ in f.repeat(lambda: index.value < f["size"]):
            own = leader + index.value * MAILBOX
            with f.when((own + _MANNED).swap(0, 1)):
                with f.either(index.value.equals(0)) as (leading, helping):
                    with leading:
                        f.call(f.address("fork"), f.integer(f.rest))
                        (leader + _MANNED).release(2)
                    with helping:
                        spins = Variable(f.integer(0))
                        for _ in f.repeat(lambda: (leader + _MANNED).acquire() < 2):
                            _pause(f, target, own, spins)
                            _take(f, own, spins)
                index.value = f["size"]
            index.value += 1
    return Library(module, target)


class Crew:
    """The calling thread, whose mailbox is unused, and `size - 1` helpers."""

    def __init__(self, target: Target, size: int) -> None:
        self.size = size
        self._fork, self._region = library(target).entry("fork"), library(target).address("region")
        self._borrowed: tuple[OpenMP, int] | None = None
        spare = np.zeros((size + 1) * MAILBOX, np.int64)
        start = -spare.ctypes.data // 8 % MAILBOX
        self._mailboxes = spare[start : start + size * MAILBOX].reshape(size, MAILBOX)
        self._mailboxes[:, _YIELD] = _yield_address()
        self._address = self._mailboxes.ctypes.data
        self._bells = [threading.Lock() for _ in range(size - 1)]
        self._helpers = [
            threading.Thread(target=self._serve, args=(library(target), *pair), daemon=True)
            for pair in enumerate(self._bells, 1)
        ]
        for helper in self._helpers:
            helper.start()
        self._avoided = -1

    def mailbox(self, thread: int) -> int:
        return self._address + 8 * MAILBOX * thread

    def run(self, function: int, jobs: Sequence[bytes], threads: int, spacing: int = 1) -> None:
        """Call a native function on each job, in waves. Thread `i * spacing` takes the ith."""
        sizes = (len(jobs[0]), len(jobs), threads)
        arguments = b"".join([struct.pack("6q", function, *sizes, self._address, spacing), *jobs])
        if self._borrowed is None:
            self._fork(arguments)
            return
        pool, size = self._borrowed
        self._mailboxes[:, _MANNED] = 0
        # 0 asks for the pool's usual team. Another size would end or start threads.
        pool.parallel(self._region, struct.pack("2q", self._address, size) + arguments, 0, 0)

    def engage(self, size: int) -> None:
        """Keep the first `size` threads awake until `dismiss`."""
        self._borrowed = next(((pool, size) for pool in pools if pool.threads() >= size), None)
        if self._borrowed:
            return
        self._mailboxes[:size, _ENGAGED] = 1
        self._steer()
        for bell in self._bells[: size - 1]:
            if bell.locked():
                bell.release()

    def dismiss(self) -> None:
        self._mailboxes[:, _ENGAGED] = 0

    def _steer(self) -> None:
        """Keep the helpers off the caller's core.

        While a backend's idle threads spin on the other cores, Linux would wake a helper on this
        one, and not move it for milliseconds.
        """
        if sys.platform == "linux" and (core := _libc().sched_getcpu()) != self._avoided:
            self._avoided, others = core, os.sched_getaffinity(0) - {core}
            for helper in self._helpers if others else ():
                os.sched_setaffinity(helper.native_id or 0, others)

    def _serve(self, code: Library, thread: int, bell: threading.Lock) -> None:
        serve = code.entry("serve")
        while bell.acquire():
            serve(struct.pack("q", self.mailbox(thread)))


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.PyDLL(None)


@cache
def _yield_address() -> int:
    if sys.platform == "win32":
        return ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value or 0
    return ctypes.cast(_libc().sched_yield, ctypes.c_void_p).value or 0


class _Roster:
    """Hands out crews, and makes a caller wait rather than run more threads than there are cores.

    TensorFlow runs the two directions of a layer at once, and spinning threads share a core badly.
    """

    def __init__(self) -> None:
        self._changed, self._busy = threading.Condition(), 0
        self._idle: list[Crew] = []

    def take(self, target: Target, size: int) -> Crew:
        with self._changed:
            self._changed.wait_for(lambda: not self._busy or self._busy + size <= available())
            crew = next((crew for crew in reversed(self._idle) if crew.size >= size), None)
            if crew:
                self._idle.remove(crew)
            else:
                crew = Crew(target, max(size, available()))
            self._busy += size
        return crew

    def give(self, crew: Crew, size: int) -> None:
        with self._changed:
            self._idle.append(crew)
            self._busy -= size
            self._changed.notify_all()


@cache
def _roster(process: int) -> _Roster:
    # Keyed by process, because threads do not survive a fork.
    return _Roster()


@cache
def _alone(target: Target) -> Crew:
    return Crew(target, 1)


@contextmanager
def hire(target: Target, size: int) -> Iterator[Crew]:
    if size == 1:
        yield _alone(target)
        return
    roster = _roster(os.getpid())
    crew = roster.take(target, size)
    try:
        crew.engage(size)
        yield crew
    finally:
        crew.dismiss()
        roster.give(crew, size)
