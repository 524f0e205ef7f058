"""Standard units: the one intensity scale that registration and fusion see."""

import numpy as np

# Keeps fat apart from muscle, and flattens everything denser than bone, metal included.
TONE_HU = (-900, -200, 150, 1000)
TONE_LEVELS = (0.0, 0.3, 0.7, 1.0)
# Indexed by the bits of an int16, read as unsigned.
TONE_TABLE = np.interp(np.arange(2**16, dtype=np.uint16).view(np.int16), TONE_HU, TONE_LEVELS).astype(np.float32)


def tone(standard: np.ndarray) -> np.ndarray:
    """Return int16 standard units as float32 from 0 to 1, on which all differences are taken."""
    return TONE_TABLE[standard.view(np.uint16)]
