import re
import subprocess
from pathlib import Path

import pytest

from tests.support.running import clean_environment, wait_for

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache"
MODEL = "SmolLM2-135M-Instruct"
# One token at a time, the arithmetic is the same whatever the prompt cache holds, and so is the greedy answer.
DETERMINISTIC = ["--temp", "0", "--ubatch-size", "1", "--threads", "1", "--parallel", "1"]


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The base URL of llama.cpp, which `install` has put under .cache."""
    log = tmp_path_factory.mktemp("llama") / "log"
    command = [CACHE / "llama/bin/llama-server", "--model", CACHE / f"{MODEL}.gguf", "--port", "0", *DETERMINISTIC]
    command += ["--ctx-size", "2048", "--chat-template-file", HERE / "template.jinja"]
    with log.open("wb") as file, subprocess.Popen(command, env=clean_environment(), stdout=file, stderr=file) as server:
        try:
            started = wait_for(lambda: re.search(r"is listening on (\S+)\n", log.read_text()) or server.poll(), 120)
            assert server.poll() is None, log.read_text()
            yield f"{started[1]}/v1"
        finally:
            server.kill()
