"""The code that docs/architecture.md shows."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHOWN = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("module", ["loop.py", "recoveries/regenerate.py", "proofs.py"])
def test_the_page_shows_the_loop_a_recovery_and_its_proof_as_they_are(module):
    source = (ROOT / "proxy/turn" / module).read_text()
    assert any(code in source for code in SHOWN)
