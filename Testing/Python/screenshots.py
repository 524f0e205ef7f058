"""Takes the manual's pictures, on the phantom: `python Testing/Python/screenshots.py docs/images`. Needs OSMesa."""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "MultiAtlasFusion"))

import slicer_host  # noqa: F401  It provides the modules that the rest import.

# isort: split
import numpy as np
import qt
from PIL import Image

from MultiAtlasFusionLib.Jobs.Packages import packagesFolder
from slicer_host.application import Host
from slicer_host.user import User

STRUCTURES = "Structure", "cc"
DARK = {
    "Window": "#323232",
    "Base": "#1e1e1e",
    "Button": "#3c3c3c",
    "Highlight": "#2d6ea5",
    "PlaceholderText": "#909090",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dark", action="store_true")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        host = Host(Path(name))
        sys.excepthook = sys.__excepthook__
        packagesFolder().mkdir(parents=True)
        host.application.setFont(qt.QFont("DejaVu Sans", 10))
        if arguments.dark:
            host.application.setPalette(dark_palette())
        user = User(host)
        for title, picture in pictures(user, host):
            Image.fromarray(picture).save(arguments.folder / f"{title}.png", optimize=True)
        user.leave()


def pictures(user, host):
    def section(heading):
        (found,) = [one for one in user.visible(qt.QToolButton) if one.text == heading]
        return pixels(user.picture(found.parent()))

    user.run("Load the phantom")
    yield "start", pixels(user.picture())
    user.run("Apply")
    user.type("Who is reviewing", "Reviewer")
    first, second, *_rest = user.rows(*STRUCTURES)
    user.click("Mark reviewed")
    user.click_row(STRUCTURES, second)
    yield "review", pixels(user.picture())
    user.click_row(STRUCTURES, first)
    plain = host.slice_picture("Red")
    user.click("Show disagreement")
    yield "slices", np.hstack([plain, host.slice_picture("Red")])[70:-70]
    user.unfold("Atlases", "Merge levels", "Library")
    user.click_row(("Atlas", "Fit"), list(user.rows("Atlas", "Fit"))[-1], tick=True)
    yield "atlases", section("Atlases")
    for name in ("LN_Neck_IIA_L", "LN_Neck_IIB_L", "LN_Neck_III_L"):
        user.click_row(("Merge these",), name, tick=True)
    yield "merge", section("Merge levels")
    user.run("Check")
    yield "library", section("Library")


def pixels(pixmap):
    image = pixmap.toImage().convertToFormat(qt.QImage.Format_RGBX8888)
    flat = np.frombuffer(image.bits().asstring(image.sizeInBytes()), np.uint8)
    return flat.reshape(image.height(), image.width(), 4)[..., :3]


def dark_palette():
    palette = qt.QPalette(qt.QColor(DARK["Button"]), qt.QColor(DARK["Window"]))
    for role, color in DARK.items():
        palette.setColor(getattr(qt.QPalette, role), qt.QColor(color))
    return palette


if __name__ == "__main__":
    main()
