"""What the ledger needs of a database."""

from collections.abc import Sequence
from typing import Any, Protocol

BUSY_SECONDS = 1

Values = Sequence[object]
Statement = tuple[str, Sequence[Values]]
"""SQL with `?` for each value, and a row of values for each time that it is run."""


class LedgerError(Exception):
    """Its text is one line that names the ledger and the cause."""


class Database(Protocol):
    """It connects when it is first needed, and again after a failure. Any thread may read, and one may write."""

    name: str
    """Safe to show: it holds no password."""

    def read(self, sql: str, values: Values = ()) -> list[Any]:
        """A ledger that has never been written gives no rows, and is not made."""

    def write(self, *statements: Statement, alone: bool = False) -> int:
        """One durable transaction, which returns the number of rows changed. It must be safe to repeat.

        Those that run `alone` wait for each other, across all the proxies that share the ledger.
        """

    def close(self) -> None:
        """Call it in the thread that writes."""

    def interrupt(self) -> None:
        """From any thread, make every call that waits on a server fail now, so that the process can exit."""


def from_newer_release(name: str, version: int) -> LedgerError:
    return LedgerError(f"the ledger {name} has format {version}, from a newer Turnguard; it is left untouched")


def of_another_program(name: str) -> LedgerError:
    return LedgerError(f"the ledger {name} is another program's database; it is left untouched")


def not_answering(name: str) -> LedgerError:
    return LedgerError(f"the ledger {name} does not answer in time")
