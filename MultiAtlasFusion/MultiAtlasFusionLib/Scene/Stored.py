"""What the module stores in a scene: versioned JSON in the attributes of nodes."""

from __future__ import annotations

import json
from typing import Any

from slicer.i18n import tr as _

from atlasfusion.errors import check_version

SCENE_VERSION = 2


def parseStored(text: str) -> dict[str, Any]:
    data = json.loads(text)
    check_version(data, SCENE_VERSION, what=_("This scene"))
    return data


def storedText(data: dict[str, Any]) -> str:
    return json.dumps({"version": SCENE_VERSION, **data})
