"""Coverage-guided fuzzing with atheris: `python -m tests.fuzz.fuzz NAME -max_total_time=60`, named in `TARGETS`."""

import sys

import atheris

with atheris.instrument_imports(include=["proxy"]):
    from tests.fuzz.targets import TARGETS

atheris.Setup([sys.argv[0], "-max_len=300", "-len_control=0", *sys.argv[2:]], TARGETS[sys.argv[1]])
atheris.Fuzz()
