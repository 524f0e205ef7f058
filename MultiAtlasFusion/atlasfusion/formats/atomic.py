"""Files appear whole and together, or not at all. What may be replaced is decided in `writing/guard.py`.

Everything is first written in a hidden staging folder inside its destination, which the writer holds locked. The files
that it replaces are set aside in `earlier`, `draft` is renamed to `ready`, and its files move in. So whoever finds a
staging folder unlocked knows that its writer died, and whether to put the earlier files back or to finish the move.
"""

import errno
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from atlasfusion.errors import InputError
from atlasfusion.runtime.locks import locked

_STAGING = ".atlasfusion-"
_DRAFT, _READY, _EARLIER, _LOCK = "draft", "ready", "earlier", "lock"
_WRITER_LOCK, _MOVING_LOCK = ".atlasfusion.lock", ".atlasfusion.moving"
_SHARED = stat.S_ISGID | stat.S_IWGRP


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same file name, which replaces `path` if the block succeeds.

    This is for files that we name, such as a library's. For a path that the user names, use `guard.result_file`.
    """
    check_new_file(path, overwrite=True)
    with _staging_folder(path.parent) as draft:
        yield draft / path.name
        _finish(draft / path.name, path)
        (draft / path.name).replace(path)


@contextmanager
def new_files(folder: Path, replaced: Callable[[], Iterable[Path]] = tuple) -> Iterator[Path]:
    """Yield an empty temporary folder. If the block succeeds, all that it holds appears in `folder` together.

    Args:
        folder: The destination, which is filled in place.
        replaced: Returns the entries of `folder` that go at the same moment. It is called last, and may raise.

    Raises:
        InputError: One of the new names is taken by an entry that `replaced` did not return.
    """
    with _staging_folder(folder) as draft:
        yield draft
        entries = sorted(draft.iterdir())
        for entry in entries:
            _finish(entry, folder / entry.name)
        with locked(folder / _MOVING_LOCK):
            going = list(replaced())
            if len(entries) == 1 and entries[0].is_file() and going == [folder / entries[0].name]:
                entries[0].replace(going[0])
            else:
                _exchange(draft, going, folder)


@contextmanager
def new_folder(path: Path | str) -> Iterator[Path]:
    """Yield an empty temporary folder, whose entries appear in `path`, which is new or empty, if the block succeeds.

    A folder that exists keeps its owner and permissions. To replace an earlier result, use `guard.result_folder`.
    """
    path = Path(path)

    def nothing() -> list[Path]:
        check_new_folder(path, overwrite=False)
        return []

    tidy(path)
    nothing()
    with new_files(path, nothing) as draft:
        yield draft


@contextmanager
def one_writer(folder: Path, *, waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Wait until nobody else changes `folder`, and keep them waiting meanwhile. Not re-entrant.

    A folder that does not exist is made, and removed again if it stays empty.

    Args:
        folder: A library.
        waiting: Called again and again during the wait. It may raise to give up.
    """
    check_writable(folder / _WRITER_LOCK)
    with ExitStack() as stack:
        while True:
            stack.enter_context(_made(folder))
            with suppress(FileNotFoundError):  # The writer before us made the folder, and took it away again.
                stack.enter_context(locked(folder / _WRITER_LOCK, waiting=waiting))
                break
        tidy(folder)
        yield


def tidy(folder: Path) -> None:
    """Clear up after writers in `folder` that were killed. Does nothing where it may not write."""
    with suppress(OSError), os.scandir(folder) as entries:
        found = [e.name for e in entries if e.name.startswith(_STAGING) and e.is_dir(follow_symlinks=False)]
        for staging in (folder / name for name in found):
            with suppress(OSError), locked(staging / _LOCK, waiting=_give_up) as is_abandoned:
                if is_abandoned:
                    _settle(staging)
            _remove_if_empty(staging)


def check_new_file(path: Path, *, overwrite: bool) -> None:
    """Refuse a place where no file can be written, and a file that exists unless it may be replaced."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or use --overwrite.")
    check_writable(path)


def check_new_folder(path: Path, *, overwrite: bool) -> None:
    """Refuse a place where no folder can be filled, and one with visible entries unless they may be replaced."""
    if path.is_file():
        raise InputError(f"{path} is a file. Give the name of a folder.")
    if not overwrite and path.is_dir() and any(not entry.name.startswith(".") for entry in path.iterdir()):
        raise InputError(f"{path} already exists and is not empty. Choose another name, or use --overwrite.")
    check_writable(path / _WRITER_LOCK)


def check_writable(path: Path) -> None:
    """Refuse a file whose folder, or the nearest that exists above it, may not be written in."""
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    # Only trying tells: on Windows and on network shares, `os.access` knows nothing of the rules.
    probe = _staging_path(parent)
    try:
        probe.mkdir()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(
            f"{path.parent} cannot be written: {parent} is not a folder that you may write in. Choose another."
        ) from None
    finally:
        _remove_if_empty(probe)


@contextmanager
def _staging_folder(parent: Path) -> Iterator[Path]:
    """Yield an empty hidden folder in `parent`. It is removed afterwards or, if this process is killed, by `tidy`."""
    tidy(parent)
    with _made(parent), ExitStack() as stack:
        while True:
            staging = _staging_path(parent)
            stack.callback(_remove_if_empty, staging)
            # Not `mkdtemp`: on Windows, mode 0o700 gives every file inside an owner-only ACL, which moves with it.
            staging.mkdir(0o777 if sys.platform == "win32" else 0o700)
            _share(staging, parent)
            with suppress(FileNotFoundError):  # Not yet locked, it was taken for a leftover.
                stack.enter_context(locked(staging / _LOCK))
                break
        stack.callback(_settle, staging)
        (staging / _DRAFT).mkdir()
        _share(staging / _DRAFT, parent)
        yield staging / _DRAFT


def _staging_path(parent: Path) -> Path:
    return parent / f"{_STAGING}{os.getpid()}-{secrets.token_hex(4)}"


def _exchange(draft: Path, going: list[Path], folder: Path) -> None:
    ready, earlier = draft.with_name(_READY), draft.with_name(_EARLIER)
    names = sorted(entry.name for entry in draft.iterdir())
    earlier.mkdir()
    _share(earlier, folder)
    for entry in going:
        entry.rename(earlier / entry.name)
    for name in names:
        if os.path.lexists(folder / name):
            raise InputError(f"{folder / name} already exists. Choose another name.")
    try:
        draft.rename(ready)
        for name in names:
            (ready / name).rename(folder / name)
    except BaseException:
        if ready.exists():
            for name in names:
                if not os.path.lexists(ready / name):
                    (folder / name).rename(ready / name)
            ready.rename(draft)
        raise


def _settle(staging: Path) -> None:
    """Finish the move if it had begun, else put back what was set aside; then empty the folder. Replaces nothing."""
    kept = staging / (_READY if (staging / _READY).exists() else _EARLIER)
    if kept.is_dir() and not kept.is_symlink():
        for entry in list(kept.iterdir()):
            if not os.path.lexists(staging.parent / entry.name):
                entry.rename(staging.parent / entry.name)
    # `ready` goes last, since it says that `earlier` is not to be put back.
    with suppress(OSError):
        for entry in sorted(staging.iterdir(), key=lambda entry: (entry.name == _READY, entry.name)):
            if entry.name != _LOCK:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def _finish(draft: Path, final: Path) -> None:
    """Flush a file or folder, which is when a network share reports being full, and set its permissions."""
    for entry in (draft, *draft.rglob("*")):
        if entry.is_file():
            with entry.open("rb+") as file:
                os.fsync(file.fileno())
        _share(entry, final.parent)
    if final.is_file() and sys.platform != "win32":
        before = final.stat()
        with suppress(OSError):  # We may not be in that group, and some file systems have no permissions.
            os.chown(draft, -1, before.st_gid)
        with suppress(OSError):
            draft.chmod(stat.S_IMODE(before.st_mode))


def _share(entry: Path, folder: Path) -> None:
    """In a team's folder, which is set-group-ID and group-writable, give the group the owner's rights."""
    if folder.stat().st_mode & _SHARED == _SHARED:
        mode = stat.S_IMODE(entry.stat().st_mode)
        with suppress(OSError):
            entry.chmod(mode | (mode & stat.S_IRWXU) >> 3)


@contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Make a folder and its parents, and afterwards remove those of them that are empty."""
    missing = [one for one in (folder, *folder.parents) if not one.exists()]
    try:
        for one in reversed(missing):
            one.mkdir(exist_ok=True)
            _share(one, one.parent)
        # Also those that a caller made in a draft, so that a colleague can clear them away if we are killed.
        for one in reversed((folder, *folder.parents)):
            if any(part.startswith(_STAGING) for part in one.parent.parts):
                _share(one, one.parent)
        yield
    finally:
        for one in missing:
            _remove_if_empty(one)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _give_up() -> None:
    raise BlockingIOError
