"""What is particular to a ledger in PostgreSQL: its URL, its format and its extra."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import psycopg
import pytest
from pydantic import SecretStr

from proxy.record.database import LedgerError
from proxy.record.ledger import Ledger, Share
from proxy.record.postgres import VERSION
from proxy.record.record import Record
from proxy.record.selection import Selection
from tests.support.running import clean_environment, wait_for


@pytest.mark.parametrize("password", ["sec@ret", "sec/ret", "12/secret", "sec%ret", "s@c/ret", "sec ret", "s@c?ret"])
def test_a_password_that_breaks_the_url_is_not_quoted(password):
    with pytest.raises(LedgerError, match="percent-encode") as refusal:
        Ledger(SecretStr(f"postgresql://me:{password}@127.0.0.1:1/turns"))
    assert "ret" not in str(refusal.value)


def test_a_wrong_password_is_named_and_not_shown(postgres):
    url = f"postgresql://turnguard@127.0.0.1:{postgres.port}/postgres?password=secret"
    with pytest.raises(LedgerError, match="password authentication failed") as refusal:
        Ledger(SecretStr(url)).write([])
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("CREATE TABLE turnguard_format AS SELECT 99 AS version", "newer Turnguard"),
        ("CREATE TABLE turns (player text)", "another program"),
    ],
)
def test_a_database_that_is_not_ours_to_write_is_left_untouched(postgres, script, cause):
    url = postgres.empty_database()
    with psycopg.connect(url, autocommit=True) as connection, closing(Ledger(SecretStr(url))) as ledger:
        connection.execute(script)
        for use in (lambda: ledger.write([Record()]), lambda: ledger.turns(limit=1)):
            with pytest.raises(LedgerError, match=cause):
                use()
        assert connection.execute("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").fetchone() == (1,)


def test_a_ledger_may_have_a_schema_beside_another_programs_tables(postgres):
    url, record = postgres.empty_database(), Record()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE TABLE turns (player text); CREATE SCHEMA guard")
    with closing(Ledger(SecretStr(f"{url}?options=-csearch_path%3Dguard"))) as ledger:
        ledger.write([record])
        assert ledger.find(record.id)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_ledger_of_any_format_is_whole(postgres, version):
    url = postgres.empty_database()
    with psycopg.connect(url) as connection, closing(Ledger(SecretStr(url))) as ledger:
        connection.execute(Path(__file__).with_name(f"postgres_{version}.sql").read_text())
        stored = connection.execute("SELECT record FROM turns ORDER BY position DESC").fetchall()
        connection.commit()
        ledger.write([Record(finish_reason="stop", label="new")])
        found = ledger.turns(Selection(label="café"), limit=-1)
        for (text,), (_, record) in zip(stored, found, strict=True):
            assert json.loads(text).items() <= json.loads(record.json()).items()
        assert ledger.shares(Selection())["label"] == [Share("café", 4, 6, 7), Share("new", 0, 0, 1)]
        assert ledger.real_ids(["resp_9eef122c5422"]) == {"resp_9eef122c5422": "resp_19e79c8d0bf7"}


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII", "EUC_JP", "UTF8"])
def test_a_database_of_any_encoding_keeps_every_name(postgres, encoding):
    long = "".join(chr(0x1F300 + (n * n * 7919) % 60_000) for n in range(600))
    records = [Record(label=label) for label in ("café", "日本 🌱", "中国 🌱")]
    records.append(Record(model=long[:200], client=long[200:400], label=long[400:], dropped_calls=["🌱"]))
    with closing(Ledger(SecretStr(postgres.new_database(encoding)))) as ledger:
        ledger.write(records)
        for record in records:
            assert [found.json() for _, found in ledger.turns(Selection(label=record.label), limit=9)] == [
                record.json()
            ]


def test_a_writer_that_waited_for_another_succeeds_whatever_the_default_isolation(postgres):
    url = postgres.empty_database()
    strict = SecretStr(f"{url}?options=-cdefault_transaction_isolation%3Dserializable")
    with closing(Ledger(strict)) as ledger, psycopg.connect(url) as rival, ThreadPoolExecutor() as threads:
        ledger.write([Record(time="2026-01-01T00:00:00.000Z")])
        rival.execute("SELECT pg_advisory_xact_lock(1413960260, hashtext(current_schema()))")
        rival.execute("UPDATE hours SET turns = turns")
        # No second try may hide the first one's failure.
        ledger._database._run = partial(ledger._database._run, may_repeat=False)
        written = threads.submit(ledger.write, [Record(time="2026-01-01T00:00:01.000Z")])
        wait_for(lambda: rival.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
        rival.commit()
        assert written.result()


@pytest.mark.parametrize("command", ["serve", "log"])
def test_without_the_extra_one_line_names_it(upstream, tmp_path, command):
    program = "import sys; sys.modules['psycopg'] = None; import proxy.__main__"
    environment = clean_environment(
        TURNGUARD_LEDGER="postgresql://127.0.0.1:1/turns", TURNGUARD_UPSTREAM=upstream.url, TURNGUARD_PORT=0
    )
    ran = subprocess.run(
        [sys.executable, "-c", program, command], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert ran.returncode == 1
    assert ran.stderr.count("\n") == 1
    assert "turnguard[postgres]" in ran.stderr


def test_the_extras_are_loaded_only_when_used(upstream, tmp_path):
    program = (
        "import sys; from proxy.server.runner import Proxy; from proxy.settings import Settings;"
        "Proxy(Settings(), print); print([name for name in ('psycopg', 'opentelemetry.sdk') if name in sys.modules])"
    )
    environment = clean_environment(TURNGUARD_LEDGER="turns.db", TURNGUARD_UPSTREAM=upstream.url, TURNGUARD_PORT=0)
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, cwd=tmp_path) == b"[]\n"
