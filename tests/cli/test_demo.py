import subprocess
import sys


def test_the_demo_shows_four_faults_and_ignores_the_users_settings(turnguard, environment, upstream, tmp_path):
    environment |= {"TURNGUARD_MAX_RETRIES": "0", "HTTP_PROXY": upstream.url, "COLUMNS": "120"}
    result = turnguard("demo")
    assert (result.returncode, result.stdout.count("│ broken"), result.stdout.count("│ ok")) == (0, 4, 4)
    assert (upstream.received, list(tmp_path.iterdir())) == ([], [])


def test_the_demo_fails_if_a_guard_does(environment):
    script = "from proxy.guard.policy import Policy; Policy.scans = lambda *_: False; import proxy.__main__"
    result = subprocess.run([sys.executable, "-c", script, "demo"], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "These guards did not work: leak\n")
