"""The files that a built extension needs. Run this script to write them to MultiAtlasFusion/Files.cmake."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODULE = ROOT / "MultiAtlasFusion"
LISTING = MODULE / "Files.cmake"


def listing():
    module = ["MultiAtlasFusion.py", *_files(MODULE, "MultiAtlasFusionLib"), *_files(MODULE, "atlasfusion")]
    lists = {
        "MODULE_SCRIPTS": [name for name in module if name.endswith(".py")],
        "MODULE_DATA": [name for name in module if not name.endswith(".py")],
        "EXTENSION_RESOURCES": _files(ROOT, "Resources"),
    }
    blocks = ("\n  ".join([f"set({variable}", *names, ")\n"]) for variable, names in lists.items())
    return "\n".join(["# Written by: python Testing/Python/cmake_files.py\n", *blocks])


def _files(base, folder):
    found = (path.relative_to(base) for path in (base / folder).rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in found if not any(p.startswith((".", "__pycache__")) for p in path.parts))


if __name__ == "__main__":
    LISTING.write_text(listing(), encoding="utf-8", newline="\n")
