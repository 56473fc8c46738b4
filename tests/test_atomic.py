import os

import pytest

from gaussmix.atomic import replacing


def test_a_replaced_file_keeps_its_link_mode_and_owner(tmp_path):
    path, link = tmp_path / "file", tmp_path / "link"
    path.write_text("old")
    link.symlink_to(path)
    path.chmod(0o640)
    owner = (1234, 4321) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(path, *owner)
    os.utime(path, (0, 0))
    with replacing(link) as file:
        file.write(b"new")
    status = path.stat()
    assert (path.read_text(), status.st_mode & 0o777, status.st_uid, status.st_gid) == ("new", 0o640, *owner)
    assert link.is_symlink()
    assert status.st_mtime > 0


def test_an_open_descriptor_is_written_where_it_stands(tmp_path):
    with open(tmp_path / "log", "ab", buffering=0) as log:
        log.write(b"before ")
        (tmp_path / "link").symlink_to(f"/dev/fd/{log.fileno()}")
        with replacing(tmp_path / "link") as file:
            file.write(b"rows")
        log.write(b" after")
    assert (tmp_path / "log").read_text() == "before rows after"


def test_an_error_names_the_file_that_was_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/file'$"), replacing(tmp_path / "absent" / "file"):
        pass
