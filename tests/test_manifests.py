"""The example manifests agree with the product."""

import re
from pathlib import Path

import pytest
import yaml
from pydantic import ByteSize, TypeAdapter

from benchmarks.memory import allowed_megabytes
from proxy.settings import PREFIX, Settings

DOCKER = Path(__file__).parents[1] / "docker"


@pytest.fixture(params=["kubernetes.yaml", "deployment.yaml"])
def pod(request):
    return next(yaml.safe_load_all((DOCKER / request.param).read_text()))["spec"]["template"]["spec"]


def proxy_in(pod):
    return pod.get("initContainers", pod["containers"])[0]


def typed_in(pod):
    return {each["name"].removeprefix(PREFIX).lower(): each.get("value", "") for each in proxy_in(pod)["env"]}


def test_its_settings_exist(pod):
    assert {re.sub(r"^profiles__\w+?__", "", name) for name in typed_in(pod)} <= set(Settings.model_fields)


def test_its_settings_fit_its_memory_limit(pod):
    limit = TypeAdapter(ByteSize).validate_python(proxy_in(pod)["resources"]["limits"]["memory"] + "B")
    assert allowed_megabytes(dict(Settings(**typed_in(pod)))) * 1e6 < limit


def test_the_pod_outlasts_the_grace_period(pod):
    assert Settings(**typed_in(pod)).shutdown_grace_seconds + 15 <= pod["terminationGracePeriodSeconds"]
