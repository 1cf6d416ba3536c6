"""What holds of every row of the table, on seeded histories and refusals."""

import random
from collections import Counter
from dataclasses import replace

from proxy.repair import order, pending
from proxy.repair.rules import RULES, GlobalRule
from tests.fuzz.repair_target import repair


def checked(heal, fired):
    """The same row, which also checks that mending twice is mending once."""

    def apply(history, damage):
        mended = heal.apply(history, damage)
        if mended:
            fired[heal] += 1
            if isinstance(heal, GlobalRule):
                order.settle(history)
                assert not heal.apply(history, damage), heal
        return mended

    return replace(heal, apply=apply)


def test_every_rule_keeps_what_was_said_and_the_tools_and_is_repeated_alike(monkeypatch):
    fired, chance = Counter(), random.Random(1)
    monkeypatch.setattr(pending, "RULES", [checked(heal, fired) for heal in RULES])
    for done in range(10_000):
        repair(chance.randbytes(300))
        if done >= 600 and len(fired) == len(RULES):
            break
    assert [heal for heal in RULES if not fired[heal]] == []
