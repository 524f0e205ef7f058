"""Where the icon and the worker's requirements are."""

from pathlib import Path

_MODULE_FOLDER = Path(__file__).resolve().parents[1]


def resourcePath(name: str) -> Path:
    """A built extension keeps `Resources` in the module's folder; a checkout keeps it one level up."""
    built = _MODULE_FOLDER / "Resources" / name
    return built if built.exists() else _MODULE_FOLDER.parent / "Resources" / name
