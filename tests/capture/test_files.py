import errno
import json
import os
import time

import pytest

from proxy.capture import folder, recording
from proxy.capture.folder import Folder
from tests.capture.conftest import entries_of, refusal
from tests.support.script import ask, real_turn, request, stream


def test_a_capture_has_the_clients_request_and_then_each_exchange(capturing):
    changed = request(ask("Changed."))
    entries = entries_of(capturing.turn(refusal("No."), stream(*real_turn()), sent=[None, changed]))
    assert [json.loads(entry["request"]["postData"]["text"]) for entry in entries] == [request(), request(), changed]
    assert [entry["response"]["status"] for entry in entries[1:]] == [400, 200]


def test_a_healthy_turn_leaves_nothing(capturing):
    capturing.turn(stream(*real_turn()), is_problem=False)
    assert list(capturing.folder.iterdir()) == []


def test_only_the_owner_can_read_a_capture(capturing):
    assert capturing.turn(refusal("No.")).stat().st_mode & 0o777 == 0o600
    assert capturing.folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("limit", ["MOST_BYTES_OF_A_TURN", "MOST_BYTES_OF_ALL_TURNS"])
def test_a_huge_turn_loses_only_its_capture(capturing, monkeypatch, caplog, limit):
    monkeypatch.setattr(recording, limit, 3000)
    replies = [stream(*real_turn()), stream(*real_turn())]
    assert not capturing.turn(*replies).exists()
    assert capturing.read == replies
    assert f"{capturing.record.id} was not kept" in caplog.text
    assert capturing.turn(refusal("No.")).exists()


@pytest.mark.parametrize("is_problem", [True, False])
def test_a_turn_gives_its_memory_back(capturing, monkeypatch, is_problem):
    monkeypatch.setattr(recording, "MOST_BYTES_OF_ALL_TURNS", 3000)
    for _ in range(3):
        capturing.turn(refusal("x" * 1500), is_problem=is_problem)
    assert capturing.turn(refusal("x" * 1500)).exists()


def test_a_full_disk_leaves_a_warning_and_no_part_of_a_file(capturing, monkeypatch, caplog):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", no_space)
    capturing.turn(refusal("No."))
    assert list(capturing.folder.iterdir()) == []
    assert "No space left on device" in caplog.text


def test_a_folder_that_was_deleted_is_made_again(capturing):
    capturing.folder.rmdir()
    assert capturing.turn(refusal("No.")).exists()


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match=r"CAPTURE must be a folder.*file"):
        Folder(tmp_path / "file", 30)


def aged(path, days):
    path.write_bytes(b"x" * 10_000)
    os.utime(path, (0, time.time() - days * 24 * 3600))
    return path


@pytest.mark.parametrize(("retention_days", "is_kept"), [(30, False), (0, True)])
def test_captures_go_with_their_records_and_other_files_stay(tmp_path, retention_days, is_kept):
    old = aged(tmp_path / f"turn_{1:020x}.har", 31)
    others = [aged(tmp_path / f"turn_{2:020x}.har", 29), aged(tmp_path / "turn_notes.har", 31)]
    Folder(tmp_path, retention_days).prune()
    assert old.exists() == is_kept
    assert all(path.exists() for path in others)


def test_a_full_folder_loses_its_oldest_captures(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "MOST_BYTES", 25_000)
    paths = [aged(tmp_path / f"turn_{days:020x}.har", days) for days in (2, 1)]
    captures = Folder(tmp_path, 30)
    captures.prune()
    captures.add(f"turn_{0:020x}", b"x" * 10_000)
    assert [path.exists() for path in paths] == [False, True]
