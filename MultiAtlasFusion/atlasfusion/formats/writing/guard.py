"""The one place that decides whether a path that the user named may be written, or replaced.

Only our own earlier results are replaced, only when asked, and never one that this run reads.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from atlasfusion.errors import InputError
from atlasfusion.formats.atomic import check_new_file, check_new_folder, new_files, tidy
from atlasfusion.formats.writing.ownership import is_our_result

# The files that a run reads. A folder stands for all that it holds; None is passed over.
InputPaths = Collection[Path | str | None]
# Given a folder, the files that an earlier run wrote there, as paths or patterns relative to it.
Earlier = Callable[[Path], Iterable[str]]
# What file browsers leave in any folder that they have shown.
_BROWSERS_FILES = (".DS_Store", "Thumbs.db", "desktop.ini")


def check_result_file(path: Path, *, overwrite: bool, inputs: InputPaths = ()) -> None:
    """Refuse a file that may not be written.

    Raises:
        InputError: Its folder may not be written in; or it exists and is an input, is not an unchanged result of
            ours, is write-protected, or `overwrite` is off.
    """
    tidy(path.parent)
    if os.path.lexists(path) and not path.is_dir():
        _check_not_input(path, inputs)
        if not is_our_result(path):
            raise InputError(
                f"{path} already exists, and is not a result as MultiAtlasFusion wrote it, so it is not replaced. "
                "Choose another name, or move it away."
            )
        if not path.stat().st_mode & 0o222:
            raise InputError(f"{path} already exists and is write-protected. Choose another name.")
    check_new_file(path, overwrite=overwrite)


@contextmanager
def result_file(path: Path | str, *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path for a table or a page, which becomes `path` if the block succeeds and the guard agrees."""
    path = Path(path)

    def replaced() -> list[Path]:
        check_result_file(path, overwrite=overwrite)
        return [path] if path.exists() else []

    replaced()
    with new_files(path.parent, replaced) as draft:
        yield draft / path.name


def check_result_folder(folder: Path, *, overwrite: bool, earlier: Earlier, inputs: InputPaths = ()) -> list[Path]:
    """Refuse a folder that may not be filled, and return the entries that would be replaced.

    Hidden entries that `earlier` does not name, such as `.git`, stay where they are.

    Raises:
        InputError: The folder holds a file that `earlier` does not name, or an input; or `overwrite` is off.
    """
    tidy(folder)
    check_new_folder(folder, overwrite=overwrite)
    if not folder.is_dir():
        return []
    ours = {file for name in earlier(folder) for file in _files_called(name, folder)}
    tops = {file.relative_to(folder).parts[0] for file in ours}
    entries = [entry for entry in sorted(folder.iterdir()) if entry.name in tops or not entry.name.startswith(".")]
    for entry in entries:
        for file in (entry, *entry.rglob("*")):
            if (file.is_dir() and not file.is_symlink()) or file.name in _BROWSERS_FILES:
                continue
            _check_not_input(file, inputs)
            if file not in ours or file.is_symlink():
                raise InputError(
                    f"{folder} holds {file.relative_to(folder)}, which this command did not write, so it is not "
                    "replaced. Name a new folder."
                )
    return entries


@contextmanager
def result_folder(folder: Path | str, *, overwrite: bool, earlier: Earlier, inputs: InputPaths = ()) -> Iterator[Path]:
    """Yield an empty temporary folder, whose entries take the place of an earlier run's if the block succeeds."""
    folder = Path(folder)

    def replaced() -> list[Path]:
        return check_result_folder(folder, overwrite=overwrite, earlier=earlier, inputs=inputs)

    replaced()
    with new_files(folder, replaced) as draft:
        yield draft


def is_input(path: Path, inputs: InputPaths) -> bool:
    """Return whether a file is one of `inputs` or lies in one, under any name or link."""
    places = [Path(one) for one in inputs if one is not None and Path(one).exists()]
    return path.exists() and any(one.samefile(place) for one in (path, *path.resolve().parents) for place in places)


def _check_not_input(path: Path, inputs: InputPaths) -> None:
    if is_input(path, inputs):
        raise InputError(f"{path} already exists and is an input, so it is not replaced. Choose another name.")


def _files_called(name: str, folder: Path) -> Iterable[Path]:
    return folder.glob(name) if "*" in name else [folder / name]
