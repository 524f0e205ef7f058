import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from atlasfusion.errors import InputError
from atlasfusion.formats.atomic import (
    check_new_file,
    check_new_folder,
    new_file,
    new_files,
    new_folder,
    one_writer,
    tidy,
)
from atlasfusion.formats.writing.guard import result_file


def test_a_file_appears_only_at_the_end(tmp_path):
    path = tmp_path / "new" / "a.txt"
    with new_file(path) as temporary:
        temporary.write_text("x")
        assert not path.exists()
        assert temporary.relative_to(path.parent).parts[0].startswith(f".atlasfusion-{os.getpid()}-")
    assert list(path.parent.iterdir()) == [path]


def test_a_failure_keeps_the_old_file_and_folder_and_leaves_nothing_else(tmp_path):
    old = tmp_path / "folder" / "a.txt"
    old.parent.mkdir()
    old.write_text("old")
    with pytest.raises(KeyboardInterrupt), new_file(old) as temporary:
        temporary.write_text("new")
        raise KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt), new_files(old.parent, lambda: [old]):
        raise KeyboardInterrupt
    assert sorted(tmp_path.rglob("*")) == [old.parent, old]
    assert old.read_text() == "old"


def test_a_file_that_appeared_meanwhile_is_kept(tmp_path):
    with pytest.raises(InputError, match="already exists"), result_file(tmp_path / "a", overwrite=False) as temporary:
        temporary.write_text("ours")
        (tmp_path / "a").write_text("theirs")
    assert (tmp_path / "a").read_text() == "theirs"


def test_a_folder_is_replaced_whole(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "old").touch()
    with new_files(tmp_path / "out", lambda: [tmp_path / "out" / "old"]) as temporary:
        (temporary / "new").touch()
    assert [path.name for path in sorted(tmp_path.rglob("*"))] == ["out", "new"]


def test_the_current_folder_is_filled_but_never_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with new_folder(".") as temporary:
        (temporary / "a").touch()
    assert Path("a").exists()
    assert Path.cwd().samefile(tmp_path)
    with pytest.raises(InputError, match="not empty"):
        check_new_folder(Path(), overwrite=False)


@pytest.mark.parametrize(
    ("check", "name", "message"),
    [
        (check_new_file, "folder", "is a folder"),
        (check_new_file, "folder/file/below", "cannot be written"),
        (check_new_folder, "folder/file", "is a file"),
        (check_new_folder, "folder", "not empty"),
    ],
)
def test_places_that_cannot_be_written_are_refused(tmp_path, check, name, message):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "file").touch()
    with pytest.raises(InputError, match=message):
        check(tmp_path / name, overwrite=False)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def usual_umask():
    if os.name != "posix":
        pytest.skip("POSIX permissions")
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def test_a_teams_folder_is_filled_in_place_and_the_team_may_write(tmp_path, usual_umask):
    tmp_path.chmod(0o2770)
    before = tmp_path.stat()
    with new_folder(tmp_path) as temporary:
        (temporary / "atlas").mkdir()
        (temporary / "atlas" / "image").touch()
    assert os.path.samestat(before, tmp_path.stat()) and mode(tmp_path) == 0o2770
    assert mode(tmp_path / "atlas") & 0o777 == 0o775 and mode(tmp_path / "atlas" / "image") == 0o664


def test_a_colleague_could_clear_away_a_half_written_atlas(tmp_path, usual_umask):
    tmp_path.chmod(0o2770)
    with new_files(tmp_path) as draft:
        (draft / "atlas").mkdir()
        with new_file(draft / "atlas" / "image") as temporary:
            temporary.touch()
            assert all(mode(folder) & stat.S_IWGRP for folder in tmp_path.rglob("*") if folder.is_dir())


def test_a_new_file_follows_the_umask_and_a_replaced_one_keeps_its_permissions(tmp_path, usual_umask):
    modes = []
    for _ in range(2):
        with new_file(tmp_path / "a") as temporary:
            temporary.touch()
            assert mode(tmp_path / temporary.relative_to(tmp_path).parts[0]) == 0o700
        modes.append(mode(tmp_path / "a"))
        (tmp_path / "a").chmod(0o640)
    assert modes == [0o644, 0o640]


def test_a_forbidden_folder_is_refused_at_the_first_try(tmp_path, monkeypatch):
    tries = []

    def forbidden(path, *_):
        tries.append(path)
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "mkdir", forbidden)
    with pytest.raises(InputError, match="may write in"), new_file(tmp_path / "a"):
        pass
    assert len(tries) == 1


def test_tidying_spares_a_living_writer_and_removes_what_the_first_release_left(tmp_path):
    left = tmp_path / ".atlasfusion-123-abc" / "atlas_001" / "image.nrrd"
    left.parent.mkdir(parents=True)
    left.touch()
    with new_file(tmp_path / "a") as temporary:
        temporary.touch()
        tidy(tmp_path)
    assert list(tmp_path.iterdir()) == [tmp_path / "a"]


def test_files_whose_name_was_taken_meanwhile_do_not_appear(tmp_path):
    (tmp_path / "a").write_text("earlier")
    with pytest.raises(InputError, match="already exists"), new_files(tmp_path, lambda: [tmp_path / "a"]) as draft:
        (draft / "a").touch()
        (draft / "b").touch()
        (tmp_path / "b").write_text("theirs")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a": "earlier", "b": "theirs"}


def test_writers_take_turns(tmp_path):
    library = tmp_path / "new"

    def add_one(_):
        with one_writer(library):
            number = len(list(library.glob("[!.]*")))
            time.sleep(0.002)
            (library / str(number)).touch()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(12)))
    assert sorted(int(file.name) for file in library.iterdir()) == list(range(12))


def test_many_writers_in_one_folder_do_not_tidy_one_another_away(tmp_path):
    def write(number):
        with new_files(tmp_path / "new") as draft:
            (draft / str(number)).touch()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(100)))
    assert len(list((tmp_path / "new").iterdir())) == 100


def test_a_waiting_writer_can_give_up_and_an_unused_folder_is_not_left(tmp_path):
    def give_up():
        raise KeyboardInterrupt

    with one_writer(tmp_path / "new"), pytest.raises(KeyboardInterrupt), one_writer(tmp_path / "new", waiting=give_up):
        pass
    assert not list(tmp_path.iterdir())
