import os
import stat

import pytest

from posterity import InputError
from posterity.atomic import write_atomically


def test_the_file_appears_at_the_end_with_the_usual_permissions(tmp_path):
    (tmp_path / "plain").touch()
    with write_atomically(tmp_path / "out.png") as temporary_path:
        temporary_path.write_text("new")
        assert temporary_path.suffix == ".png"
        assert not (tmp_path / "out.png").exists()
    assert (tmp_path / "out.png").read_text() == "new"
    assert (tmp_path / "out.png").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_link_is_followed_and_a_private_file_stays_private(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with write_atomically(link) as temporary_path:
        assert stat.S_IMODE(temporary_path.stat().st_mode) == 0o600
        temporary_path.write_text("new")
    assert link.is_symlink()
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o600)


@pytest.mark.parametrize(
    ("fault", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space"), InputError)]
)
def test_an_error_leaves_only_the_earlier_file(tmp_path, fault, raised):
    (tmp_path / "out").write_text("earlier")
    with pytest.raises(raised), write_atomically(tmp_path / "out") as temporary_path:
        temporary_path.write_text("half")
        raise fault
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("name", "message"), [("no/out", "there is no directory"), (".", "it is a directory")]
)
def test_an_unwritable_location_is_named(tmp_path, name, message):
    with pytest.raises(InputError, match=message), write_atomically(tmp_path / name):
        pass


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with write_atomically(tmp_path / "pipe") as temporary_path:
        assert temporary_path == tmp_path / "pipe"
    assert (tmp_path / "pipe").is_fifo()
