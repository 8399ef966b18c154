"""Writes that survive a failure."""

import os
from pathlib import Path

import pytest

from peterlite._system import files


def test_a_replaced_file_keeps_its_permissions_and_its_link():
    target, link = Path("target"), Path("link")
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    files.write_atomically(link, b"new")
    assert (link.is_symlink(), target.read_text()) == (True, "new")
    assert target.stat().st_mode & 0o777 == 0o640


def test_a_failed_write_leaves_the_old_file_and_no_litter(monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    Path("target").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        files.write_atomically(Path("target"), b"new")
    assert (os.listdir(), Path("target").read_text()) == (["target"], "old")


def test_on_windows_a_write_waits_for_a_reader_to_close_the_file(monkeypatch):
    refusals, replace = [PermissionError(13, "in use")] * 2, os.replace

    def refusing(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr("sys.platform", "win32")
    monkeypatch.setattr(os, "replace", refusing)
    files.write_atomically(Path("target"), b"new")
    assert (os.listdir(), Path("target").read_text()) == (["target"], "new")
