import json
import os
import subprocess
from pathlib import Path

import pytest

from proxy.upstream.errors import Cut
from tests.capture.conftest import entries_of, refusal
from tests.support.script import ask, real_turn, request, stream

PYTHON = Path(__file__).parents[2] / ".cache/mitmproxy/bin/python"
LOAD = """
import json, sys
from mitmproxy.io import read_flows_from_paths
flows = read_flows_from_paths(sys.argv[1:])
print(json.dumps([[f.request.content.decode(), f.response.status_code, f.response.content.decode()] for f in flows]))
"""


@pytest.mark.slow
@pytest.mark.skipif(not (PYTHON.exists() or os.environ.get("NEED_ALL_PROGRAMS")), reason="run tests/capture/install")
@pytest.mark.parametrize("on_socket", [False, True])
def test_mitmproxy_loads_a_capture(capturing, on_socket):
    replies = [Cut("no reply"), refusal("Nej, så går det ikke 🙂"), stream(*real_turn())]
    body = json.dumps(request(ask("Blåbær 🫐")), ensure_ascii=False).encode()
    path = capturing.turn(*replies, request=body, on_socket=on_socket)
    loaded = subprocess.run([PYTHON, "-c", LOAD, path], capture_output=True, text=True)
    assert loaded.returncode == 0, loaded.stderr
    assert json.loads(loaded.stdout) == [
        [entry["request"]["postData"]["text"], entry["response"]["status"], entry["response"]["content"]["text"]]
        for entry in entries_of(path)
    ]
