"""Whatever happens to the ledger, traffic goes on and the log names the cause."""

import os
import random
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import pytest

from proxy.record.ledger import Ledger
from tests.support.running import wait_for
from tests.support.script import cut_call, stream

KILLS = int(os.environ.get("KILLS", "3"))


@pytest.fixture(autouse=True)
def every_turn_loses_a_call(upstream):
    upstream.answer = lambda received: stream(cut_call(), cut_by="content_filter")


def is_told(answer):
    return answer.text.startswith("[turnguard]")


def on_mount(options, folder):
    """A launcher that gives the proxy this tmpfs in a mount namespace of its own."""
    launcher = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o {options} none "$0" && exec "$@"', folder]
    try:
        subprocess.run([*launcher, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("no mount namespace can be made here")
    return launcher


def test_every_loss_that_a_client_was_told_of_survives_kill_9(start_proxy):
    proxy, chance, told = start_proxy(), random.Random(7), []

    def lose_calls():
        with suppress(httpx.TransportError):
            while is_told(answer := proxy.turn()):
                told.append(answer.told("id"))

    for _ in range(KILLS):
        with ThreadPoolExecutor(4) as pool:
            clients = [pool.submit(lose_calls) for _ in range(4)]
            wait_for(lambda before=len(told): len(told) > before)  # noqa: B008
            time.sleep(chance.uniform(0, 0.2))
            proxy.process.kill()
        assert not any(client.exception() for client in clients)
        proxy.kill()
        assert set(told) <= {record.id for _, record in Ledger(proxy.folder / "turns.db").turns(limit=-1)}
        proxy.start()


@pytest.mark.parametrize(("options", "cause"), [("size=128k", "disk is full"), ("ro", "Read-only file system")])
def test_a_full_or_read_only_disk(start_proxy, tmp_path, options, cause):
    proxy = start_proxy(launcher=on_mount(options, tmp_path), ledger=tmp_path / "turns.db")
    assert all(is_told(proxy.turn()) for _ in range(20))
    assert proxy.log.count(cause) == 1


def test_a_damaged_ledger_is_left_for_its_owner(start_proxy, tmp_path):
    (path := tmp_path / "turns.db").write_bytes(junk := b"not a database" * 500)
    proxy = start_proxy(ledger=path)
    assert is_told(proxy.turn())
    assert "file is not a database" in proxy.log
    assert path.read_bytes() == junk
    assert proxy.client.get("/_turnguard/turns").status_code == 503
    path.unlink()
    assert len(proxy.records()) == 1


def test_records_wait_for_a_locked_ledger(start_proxy):
    proxy = start_proxy()
    with closing(sqlite3.connect(proxy.folder / "turns.db")) as rival:
        rival.execute("BEGIN IMMEDIATE")
        answer = proxy.turn()
        assert is_told(answer)
        assert "database is locked" in proxy.log
    assert wait_for(lambda: Ledger(proxy.folder / "turns.db").find(answer.told("id")))


def test_a_ledger_that_is_deleted_is_begun_again(start_proxy):
    proxy = start_proxy()
    for path in proxy.folder.glob("turns.db*"):
        path.unlink()
    assert proxy.record_of(proxy.turn())["dropped_calls"] == ["save_note"]


def test_two_proxies_share_one_ledger(start_proxy, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        proxies = [start_proxy(ledger=tmp_path / "turns.db") for _ in range(2)]
        ids = set(pool.map(lambda number: proxies[number % 2].turn().told("id"), range(80)))
    assert [{record["id"] for record in each.records()} for each in proxies] == [ids, ids]
