"""Holds Ctrl-C and SIGTERM back until a step is over, since within one the weights are in flux."""

import os
import signal
import threading
import weakref
from collections.abc import Sequence
from types import FrameType
from typing import Any

from seqkit.training.loop import Loop, fits

_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}


class HeldSignals:
    """Notes the first signal during a `fit`. A second one acts at once, as usual.

    A handler that the program has set is left alone.
    """

    def __init__(self, loop: Loop, numbers: Sequence[int]) -> None:
        self._fit, self._process = weakref.ref(loop.list), os.getpid()
        self._received: int | None = None
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            handler = signal.getsignal(number)
            if handler is _DEFAULTS[number] or isinstance(handler, HeldSignals):
                signal.signal(number, self)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # A fit that raises tells no callback, and so leaves this handler behind.
        running = any(fit.get("callbacks", self) is self._fit() for fit in fits(frame))
        if running and self._received is None and os.getpid() == self._process:
            self._received = number
        else:
            self.release()
            signal.raise_signal(number)

    @property
    def pending(self) -> BaseException | None:
        """What to raise for the signal that has come, if one has."""
        if self._received is None:
            return None
        is_ctrl_c = self._received == signal.SIGINT
        return KeyboardInterrupt() if is_ctrl_c else SystemExit(128 + self._received)

    def release(self) -> None:
        for number, default in _DEFAULTS.items():
            if signal.getsignal(number) is self:
                signal.signal(number, default)
