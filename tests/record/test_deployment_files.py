"""The example alert rules agree with the product."""

import subprocess
from pathlib import Path

import yaml
from prometheus_client import generate_latest

from proxy.record.metrics import Metrics
from proxy.record.record import Record
from tests.record.postgres import program

DOCKER = Path(__file__).parents[2] / "docker"
ALERTS = DOCKER / "alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
HEALTHY = {'up{job="turnguard",instance="a"}': "1x90", 'turnguard_outcomes_total{outcome="ok"}': "0+100x90"}
HEALTHY['turnguard_label_outcomes_total{label="billing",outcome="ok"}'] = "0+5x90"
TROUBLES = {
    "TurnguardDown": ('up{job="turnguard",instance="b"}', "0x90"),
    "TurnguardCallsLost": ('turnguard_outcomes_total{outcome="lost"}', "0x80 1x10"),
    "TurnguardTurnsFailing": ('turnguard_outcomes_total{outcome="failed"}', "0+20x90"),
    "TurnguardLabelFailing": ('turnguard_label_outcomes_total{label="billing",outcome="lost"}', "0+2x90"),
    "TurnguardOutage": ("turnguard_waiting_turns", "3x90"),
    "TurnguardManyRetries": ('turnguard_outcomes_total{outcome="saved"}', "0+40x90"),
    "TurnguardRefusing": ('turnguard_turns_total{finish_reason="refused"}', "0+1x90"),
    "TurnguardUnguardedTraffic": ('turnguard_unguarded_requests_total{kind="chat_completions"}', "0x80 1x10"),
    "TurnguardLedgerFailing": ('turnguard_ledger_failures_total{operation="write"}', "0+30x90"),
    "TurnguardRecordsDropped": ("turnguard_ledger_dropped_records_total", "0+5x90"),
}


def test_each_alert_fires_on_its_own_trouble_and_on_no_other(tmp_path):
    def case(alert):
        series = HEALTHY | dict([TROUBLES[alert]] if alert else [])
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "90m", "exp_samples": firing}],
        }

    cases = [case(None), *(case(rule["alert"]) for rule in RULES)]
    (tmp_path / "cases.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": cases}))
    for arguments in (["check", "rules", ALERTS], ["test", "rules", tmp_path / "cases.yaml"]):
        ran = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr


def test_the_series_that_alerts_watch_exist_before_the_first_trouble():
    metrics = Metrics()
    metrics.count(Record(finish_reason="stop", label="billing"))
    exported = generate_latest(metrics.registry).decode()
    watched = [name for name, _ in TROUBLES.values() if name.startswith("turnguard")]
    assert [name for name in watched if f"\n{name} 0" not in exported] == []
