"""The body that a turn sends, through every repair that it gets."""

from collections import Counter

from proxy.repair import wording
from proxy.repair.heals import HEALS, Heal
from proxy.repair.history import History
from proxy.repair.memory import Lesson, Mended, digest
from proxy.repair.mends import Case
from proxy.repair.upfront import repair_up_front
from proxy.wire.codec import Buffer, Json
from proxy.wire.errors import ApiError
from proxy.wire.request import Request, read_body, write_body

MAX_HEAL_ROUNDS = 32


class Draft:
    def __init__(
        self, request: Request, *, tools_as_text: bool = False, memory: Mended | None = None, account: bytes = b""
    ) -> None:
        self.request = request
        self.body: Buffer = request.body
        self.repairs: Counter[str] = Counter()
        self.answered_tools: list[str] = []
        self._fired: list[Heal] = []
        self._rounds = 0
        if self._needs_repair(tools_as_text) and (history := self._open()):
            repair_up_front(history, tools_as_text=tools_as_text)
            self._save(history)
        self._memory = memory
        self._scope = digest([account.hex(), request.model, request.conversation_id, request.previous_response_id])
        self._lessons: list[Lesson] = []
        if memory and (lessons := memory.recall(self._scope)):
            self._mend_as_before(lessons)

    @property
    def changed(self) -> bool:
        return self.body is not self.request.body

    def chain_to(self, response_id: str) -> None:
        if history := self._open():
            history.fields["previous_response_id"] = response_id
            self._save(history)

    def heal(self, refusal: ApiError) -> bool:
        """Mend what the refusal names. False if no rule changes anything."""
        matches = [(heal, said) for heal in HEALS if (said := heal.match(refusal)) is not None]
        history = self._open() if matches and self._rounds < MAX_HEAL_ROUNDS else None
        if history is None:
            return False
        before = frozenset(map(digest, history.items))
        for heal, said in matches:
            case = Case(history, said, widened=heal in self._fired)
            if "id" in said and (named := case.named()) and all(map(history.is_superseded, named)):
                case = Case(history, said, widened=False)
            else:
                named = []
            if mended := heal.mend(case):
                history.repairs[heal.name] += mended
                self._fired += [] if named else [heal]
                self._rounds += 1
                damaged = before.difference(map(digest, history.items))
                self._lessons.append(Lesson(heal, said.get("prefix", ""), damaged))
                self._save(history)
                return True
        return False

    def tell_of_cut(self, call: Json) -> bool:
        """Add a call that the token limit cut, and an output that says so. False if that cannot be done."""
        told = wording.cut_by_the_limit(call)
        history = self._open() if told else None
        if history is None:
            return False
        history.items = [*history.items, *told]
        self._save(history)
        return True

    def accepted(self) -> None:
        """Upstream took the body, so the heals that led to it are worth remembering."""
        if self._memory and self._lessons:
            self._memory.keep(self._scope, self._lessons)
            self._lessons = []

    def _mend_as_before(self, lessons: list[Lesson]) -> None:
        if history := self._open():
            for lesson in lessons:
                if known := history.where(lambda item: digest(item) in lesson.damaged):  # noqa: B023
                    said = {"prefix": lesson.prefix, "id": known[-1].get("call_id", ""), "kind": "", "ids": ""}
                    history.repairs[lesson.heal.name] += lesson.heal.mend(Case(history, said, False, known))
            if history.repairs.total():
                self._save(history)

    def _needs_repair(self, tools_as_text: bool) -> bool:
        """A trial on the outline costs little, and spares a healthy body from being read whole."""
        outline = self.request.outline
        if not any("call_id" in item or "id" in item for item in outline):
            return False
        trial = self._history_of({"input": [dict(item) for item in outline]})
        repair_up_front(trial, tools_as_text=tools_as_text)
        return trial.repairs.total() > 0

    def _history_of(self, fields: Json) -> History:
        return History(fields, self.request.chained, self.request.declares_tools)

    def _open(self) -> History | None:
        """Read the current body. It is not kept between repairs: a turn can last minutes, and it is large."""
        fields = read_body(self.body)
        return None if fields is None else self._history_of(fields)

    def _save(self, history: History) -> None:
        self.body = write_body(history.fields)
        self.repairs += history.repairs
        self.answered_tools += history.answered_tools
