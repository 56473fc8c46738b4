import os
import threading

import pytest

from gaussmix.atomic import replacing, require_writable


@pytest.mark.posix("owners and modes")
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


@pytest.mark.posix("/dev/fd")
def test_an_open_descriptor_is_written_where_it_stands(tmp_path):
    with open(tmp_path / "log", "ab", buffering=0) as log:
        log.write(b"before ")
        (tmp_path / "link").symlink_to(f"/dev/fd/{log.fileno()}")
        with replacing(tmp_path / "link") as file:
            file.write(b"rows")
        log.write(b" after")
    assert (tmp_path / "log").read_text() == "before rows after"


def test_an_error_names_the_file_that_was_asked_for(tmp_path):
    with (
        pytest.raises(FileNotFoundError, match=r"absent[/\\]+file'$"),
        replacing(tmp_path / "absent" / "file"),
    ):
        pass


def test_the_null_device_is_written_to():
    require_writable(os.devnull)
    with replacing(os.devnull) as file:
        assert file.write(b"rows") == 4
    assert not os.path.isfile(os.devnull)


@pytest.mark.skipif(os.name != "nt", reason="only Windows refuses to replace an open file")
def test_a_file_that_is_open_elsewhere_is_waited_for_and_then_left_whole(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with path.open() as reader:
        with pytest.raises(PermissionError, match=r"close it there.*\\file'$"), replacing(path) as file:
            file.write(b"new")
        assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["file"])
        with replacing(path) as file:
            file.write(b"new")
            threading.Timer(0.1, reader.close).start()
    assert path.read_text() == "new"
