"""What `evaluate --tune` found best for a library, kept in its folder as plain JSON."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from atlasfusion.errors import InputError
from atlasfusion.formats.atomic import new_file
from atlasfusion.formats.versioned import read_versioned, versioned_text
from atlasfusion.fusion.corrector.features import FEATURE_COUNT
from atlasfusion.fusion.corrector.network import Corrector, Network
from atlasfusion.settings import Settings

TUNED_FILE = "tuned.json"
# Raise this whenever the corrector's features change: stored networks would misread them.
TUNED_VERSION = 1


@dataclass(frozen=True, eq=False)
class Tuned:
    """The settings that `auto` stands for, the fingerprint of the library that chose them, and its corrector."""

    settings: Settings
    fingerprint: str
    corrector: Corrector | None = None


def write_tuned(folder: Path, tuned: Tuned) -> None:
    data = {
        "fingerprint": tuned.fingerprint,
        "settings": tuned.settings.to_json(),
        "corrector": {name: network.to_json() for name, network in (tuned.corrector or {}).items()},
    }
    with new_file(Path(folder) / TUNED_FILE) as path:
        path.write_text(versioned_text(TUNED_VERSION, data, indent=None), encoding="utf-8")


def read_tuned(folder: Path) -> Tuned | None:
    """Return what is stored in a folder; None if it was never tuned."""
    path = Path(folder) / TUNED_FILE
    if not path.is_file():
        return None
    return read_versioned(
        path, TUNED_VERSION, _tuned_from, fix="Delete it, or run `atlasfusion evaluate --tune` again."
    )


def _tuned_from(data: dict[str, Any]) -> Tuned:
    corrector = {name: Network.from_json(network, FEATURE_COUNT) for name, network in data["corrector"].items()}
    try:
        return Tuned(Settings.from_json(data["settings"]), data["fingerprint"], corrector or None)
    except InputError as error:
        raise ValueError(error) from error


def current_tuned(folder: Path, fingerprint: str) -> tuple[Tuned | None, tuple[str, ...]]:
    """Return a library's tuning; or None and a message for the user, if its atlases have changed since."""
    tuned = read_tuned(folder)
    if tuned is None or tuned.fingerprint == fingerprint:
        return tuned, ()
    return None, (
        "The library has changed since it was tuned, so its tuned settings were set aside and the defaults used. "
        "Run `atlasfusion evaluate --tune` on it again.",
    )
