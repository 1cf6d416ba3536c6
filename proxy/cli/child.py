"""Runs a command as if the proxy were not there: its terminal, its signals and its exit status."""

import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import FrameType

_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run_child(command: Sequence[str], environment: Mapping[str, str], once_started: Callable[[], None]) -> int:
    """The command's exit status as a shell would give it."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: FrameType | None) -> None:
        if child is None:
            early.append(number)
        elif not (number in _FROM_THE_KEYBOARD and _in_foreground()):
            child.send_signal(number)

    for number in _PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:  # under nohup the command is to ignore it too
            signal.signal(number, pass_on)
    child = subprocess.Popen(command, env=environment, close_fds=False)
    for missed in early:
        child.send_signal(missed)
    once_started()
    status = child.wait()
    return status if status >= 0 else 128 - status


def _in_foreground() -> bool:
    """If so the terminal has signalled the command too, and agents take a second Ctrl-C to mean quit."""
    with suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
