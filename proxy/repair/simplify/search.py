"""The search for a plainer history that upstream accepts."""

from collections import deque
from collections.abc import Callable

from proxy.repair.errors import ParsedError
from proxy.repair.history import Fingerprint, History
from proxy.repair.simplify import steps
from proxy.repair.simplify.steps import RESPELL, Clue, Phase, Step, Steps, Trial


class Search:
    """It offers one trial after another, each made from the refused history as it first was.

    A history can have several faults. When a trial cures one, upstream says something else. That trial is then kept,
    and the search begins anew on top of it.
    """

    def __init__(self, reopen: Callable[[], History], error: ParsedError, refused: History, in_effect: Steps) -> None:
        self._reopen = reopen
        # The spellings of earlier turns are repeated, for the items that new steps write.
        self._kept = tuple(step for step in in_effect if step.phase >= Phase.ROLES and not step.loses)
        self._clue = Clue.of(error, refused)
        """What upstream says of the steps that are kept."""
        self._queue = deque(steps.trials(self._clue, refused))
        self._trial = Trial(())
        self._tried: set[Step] = set()
        self._sent: set[Fingerprint] = {refused.digest()}

    def has_caused(self, error: ParsedError) -> bool:
        """Whether this is a new error, and of a kind that the trial may have brought about."""
        is_new = error.digest != self._clue.error.digest
        return is_new and any(step.may_have_caused(error) for step in self._trial.steps)

    def hear(self, error: ParsedError, refused: History) -> None:
        """Upstream has refused the last trial with this error."""
        clue = Clue.of(error, refused)
        if self._has_cured_a_fault(clue):
            self._kept += self._trial.steps
            self._clue = clue
            self._queue = deque(steps.trials(clue, refused, self._tried))

    def next(self, requests_left: int) -> tuple[History, Steps] | None:
        """The history to send, and the steps that made it. The last request is saved for all the steps together."""
        while self._queue and requests_left > 0:
            if requests_left == 1:
                self._queue = deque([self._queue.pop()])
            trial = self._queue.popleft()
            history = self._reopen()
            taken = steps.apply(history, dict.fromkeys((*self._kept, *trial.steps)))
            if trial.point and trial.point not in taken:
                continue
            if (digest := history.digest()) not in self._sent:
                self._sent.add(digest)
                self._trial = Trial(tuple(step for step in trial.base if step in taken), trial.point)
                self._tried.update(trial.steps)
                return history, taken
        return None

    def _has_cured_a_fault(self, clue: Clue) -> bool:
        if self.has_caused(clue.error):
            return False
        is_another_error = clue.error.digest != self._clue.error.digest
        point = self._trial.point
        if point is None:
            return is_another_error
        if point.is_hinted_by(clue):
            return False
        if point.is_hinted_by(self._clue):
            return True
        # A rarer spelling that changes the error is as likely to have added a fault as to have cured one.
        return is_another_error and (point.loses or point is RESPELL)
