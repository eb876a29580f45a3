"""What the program does when it is interrupted, terminated or hung up on. It imports nothing slow."""

import os
import signal
from collections.abc import Callable
from typing import NoReturn


def exit_at_once_on_signals() -> None:
    """For start-up. There is nothing to tidy yet, and an exception inside an import is swallowed or garbled."""
    _handle(lambda number, _frame: os._exit(128 + number))


def exit_tidily_on_signals() -> None:
    _handle(_unwind)


def _unwind(number: int, _frame: object) -> NoReturn:
    signal.signal(number, signal.SIG_DFL)  # A second one ends the process without tidying.
    raise SystemExit(128 + number)


def _handle(handler: Callable[[int, object], NoReturn]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, handler)
