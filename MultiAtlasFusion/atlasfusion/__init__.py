"""Multi-atlas contouring: registration, label fusion under an MRF, and statistics."""

from atlasfusion.api import fuse, register, segment
from atlasfusion.errors import InputError
from atlasfusion.settings import Settings
from atlasfusion.version import __version__

__all__ = ["InputError", "Settings", "__version__", "fuse", "register", "segment"]
