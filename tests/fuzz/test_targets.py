"""The fuzz targets on seeded bytes, so that they keep working between long runs."""

import random

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_target_holds_on_seeded_input(name):
    chance = random.Random(1)
    for _ in range(100 if name == "repair" else 1500):
        TARGETS[name](bytes(chance.choices(b"\r\n:a", k=30)) if name == "framer" else chance.randbytes(200))
