"""No command writes to a folder that it has not locked."""

import errno
import os

import filelock
import pytest

from mi_fast.runtime.errors import UserError
from mi_fast.runtime.locks import sole_user


def test_a_second_user_is_refused_and_leaves_the_lock_in_place(tmp_path):
    with sole_user(tmp_path, remove_file=True):
        with pytest.raises(UserError, match="is busy"), sole_user(tmp_path, when_taken="is busy", remove_file=True):
            pass
        assert [path.name for path in tmp_path.iterdir()] == [".lock"]
    assert list(tmp_path.iterdir()) == []


def test_a_folder_that_cannot_be_locked_is_refused(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    with pytest.raises(UserError, match=r"cannot be locked .* supports flock"), sole_user(tmp_path):
        pass
