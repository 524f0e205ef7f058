"""What an export says about where its contours came from."""

from dataclasses import dataclass
from datetime import datetime

PRODUCT = "MultiAtlasFusion"


@dataclass(frozen=True)
class Provenance:
    """How contours were made, and what tells this version of them from another.

    Attributes:
        description: Sentences for whoever imports the file, such as which structures are absent.
        edited: The names of the structures that a person changed.
        drawn: The names of those that a person drew.
        version: Which export of these contours this is, from 1, where the caller counts them.
        time: When the export was made; by default, now.
    """

    description: str = ""
    edited: tuple[str, ...] = ()
    drawn: tuple[str, ...] = ()
    version: int | None = None
    time: datetime | None = None

    def algorithm(self, name: str) -> str:
        """Return DICOM's term for how a structure was made."""
        return "MANUAL" if name in self.drawn else "SEMIAUTOMATIC" if name in self.edited else "AUTOMATIC"

    def label(self, date: str, time: str) -> str:
        """Return the Structure Set Label for a DICOM date and time: `AF 250131-142500`, or `AF v3 0131-1425`."""
        return f"AF v{self.version} {date[4:]}-{time[:4]}" if self.version else f"AF {date[2:]}-{time}"

    def title(self) -> str:
        """Return the name under which a browser lists the export."""
        return f"{PRODUCT} {self._kind()} contours" + (f", version {self.version}" if self.version else "")

    def summary(self) -> str:
        """Return what the person who imports the contours should read."""
        return f"{self._kind().capitalize()} contours. Review every slice before use. {self.description}".strip()

    def _kind(self) -> str:
        return "edited" if self.edited or self.drawn else "automatic"


AUTOMATIC = Provenance()
