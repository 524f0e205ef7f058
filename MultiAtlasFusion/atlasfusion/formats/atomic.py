"""Outputs appear whole, by rename, or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from atlasfusion.errors import InputError


def check_new_file(path: Path, *, overwrite: bool) -> None:
    """Refuse a file that exists, unless it may be replaced."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or use --overwrite.")
    _check_parent(path)


def check_new_folder(path: Path, *, overwrite: bool) -> None:
    """Refuse a folder that holds anything, unless it may be replaced."""
    if path.is_file():
        raise InputError(f"{path} is a file. Give the name of a folder.")
    if path.is_dir() and any(path.iterdir()):
        if not overwrite:
            raise InputError(f"{path} already exists and is not empty. Choose another name, or use --overwrite.")
        if Path.cwd().resolve().is_relative_to(path.resolve()):
            raise InputError(f"{path} holds the current folder, so it is not replaced. Name a new folder.")
    _check_parent(path)


@contextmanager
def new_file(path: Path | str, *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path with the same file name, which becomes `path` if the block succeeds."""
    path = Path(path)
    check_new_file(path, overwrite=overwrite)
    with staging_folder(path.parent) as staging:
        yield staging / path.name
        check_new_file(path, overwrite=overwrite)
        (staging / path.name).replace(path)


@contextmanager
def new_folder(path: Path | str, *, overwrite: bool) -> Iterator[Path]:
    """Yield an empty temporary folder, which becomes `path` if the block succeeds."""
    path = Path(path).resolve()
    check_new_folder(path, overwrite=overwrite)
    with staging_folder(path.parent) as staging:
        fresh, old = staging / "new", staging / "old"
        fresh.mkdir()
        yield fresh
        check_new_folder(path, overwrite=overwrite)
        if path == Path.cwd().resolve():
            # Replacing the folder itself would leave the user's shell in a deleted one.
            for entry in list(fresh.iterdir()):
                entry.rename(path / entry.name)
            return
        if path.exists():
            path.rename(old)
        try:
            fresh.rename(path)
        except OSError:
            if old.exists():
                old.rename(path)
            raise


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Yield a hidden folder in `parent` that only this user can read, and remove it afterwards."""
    parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=staging_prefix(os.getpid()), dir=parent))
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def staging_prefix(pid: int) -> str:
    """Return how a process's staging folders begin, so that whoever kills it can remove them."""
    return f".atlasfusion-{pid}-"


def _check_parent(path: Path) -> None:
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{path} cannot be written: {parent} is not a folder that you may write in. Choose another.")
