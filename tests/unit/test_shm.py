"""Deleting a segment, in a folder of the test's own."""

import os

import pytest

from ci_gpu.host import shm

NAME = "psm_0a1b2c3d"


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(shm, "FOLDER", str(tmp_path))
    (tmp_path / NAME).write_text("old")
    return tmp_path / NAME


def test_an_unused_segment_is_deleted(file):
    found = shm.unreferenced()
    assert (shm.delete(found), len(found), file.exists()) == (found, 1, False)


def test_a_new_file_under_the_same_name_stays(file):
    found = shm.unreferenced()
    file.rename(file.with_name("old"))
    file.write_text("new")
    assert (shm.delete(found), file.read_text()) == ([], "new")


def test_a_segment_that_someone_has_opened_since_stays(file):
    found = shm.unreferenced()
    with file.open():
        assert (shm.delete(found), file.exists()) == ([], True)


def test_only_plain_files_are_ever_opened(file, monkeypatch):
    file.unlink()
    os.mkfifo(file)  # opening it would wake a writer that waits for a reader
    monkeypatch.setattr(os, "open", lambda *_: pytest.fail("it was opened"))
    assert shm.unreferenced() == []
