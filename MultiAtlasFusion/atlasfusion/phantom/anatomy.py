"""The model neck, in LPS millimetres: y = 0 is the front of the spine, and z = 0 the hyoid's lower edge.

Paired parts are given on the left. Later parts are drawn over earlier ones.
"""

from __future__ import annotations

from dataclasses import dataclass

from atlasfusion.phantom.shapes import Solid, column, ellipsoid, rod

# Each tissue's HU, and how far that differs between subjects. Only some subjects' vessels hold much contrast agent.
TISSUES = {
    "air": (-1000, 0),
    "lung": (-830, 40),
    "fat": (-100, 12),
    "skin": (20, 10),
    "muscle": (52, 8),
    "nerve": (32, 4),
    "gland": (12, 25),
    "thyroid": (105, 20),
    "vessel": (110, 60),
    "cartilage": (230, 90),
    "marrow": (330, 60),
    "bone": (950, 120),
}
# The heights at which the node levels begin and end.
ATLAS_VERTEBRA_Z, HYOID_Z, CRICOID_Z, ABOVE_STERNUM_Z = 54, 0, -44, -82


@dataclass(frozen=True, eq=False)
class Part:
    """`varies` scales how much the part's place and thickness differ between subjects and sides."""

    name: str
    tissue: str
    solid: Solid
    paired: bool = False
    varies: float = 0.0


BODY = column(
    (-190, 0, 18, 124, 84), (-125, 0, 18, 122, 78), (-100, 0, 19, 117, 70), (-84, 0, 19, 100, 66),
    (-68, 0, 17, 76, 63), (-48, 0, 15, 65, 61), (-20, 0, 13, 62, 61), (-4, 0, 10, 63, 65), (5, 0, 1, 65, 77),
    (14, 0, -4, 67, 85), (40, 0, -2, 71, 89), (70, 0, 2, 74, 94), (110, 0, 6, 76, 97), (160, 0, 6, 68, 88),
)  # fmt: skip

_MUSCLES = (
    Part("back", "muscle", column(
        (-190, 0, 58, 95, 34), (-100, 0, 55, 88, 26), (-68, 0, 46, 52, 26), (-40, 0, 42, 40, 26), (0, 0, 43, 39, 25),
        (60, 0, 55, 48, 30)), varies=0.6),
    Part("scalene", "muscle", column(
        (-105, 46, 18, 14, 13), (-60, 29, 17, 12, 13), (-20, 21, 16, 10, 14), (58, 19, 15, 11, 14)), True, 0.7),
    Part("sternocleidomastoid", "muscle", column(
        (-108, 17, -41, 6, 9, -65), (-80, 30, -31, 6.5, 16, -55), (-45, 43, -13, 6.5, 19, -35),
        (-10, 52, 6, 6, 20, -12), (25, 57, 22, 6, 19, 5), (62, 59, 35, 5, 14, 20)), True, 1),
    Part("pectoral", "muscle", ellipsoid((58, -35, -142), (48, 11, 30), 18), True, 1),
    Part("shoulder", "muscle", ellipsoid((96, 22, -135), (21, 36, 42)), True, 0.5),
    Part("throat", "muscle", column(
        (-100, 0, -20, 13, 16), (-50, 0, -20, 17, 19), (-15, 0, -20, 19, 20), (5, 0, -17, 19, 17),
        (70, 0, -12, 20, 14)), varies=0.4),
    Part("tongue", "muscle", ellipsoid((0, -48, 32), (21, 31, 29)), varies=0.5),
    Part("masseter", "muscle", ellipsoid((53, -27, 52), (7, 18, 27), -15), True, 0.8),
    Part("pterygoid", "muscle", ellipsoid((35, -20, 56), (7, 11, 22)), True, 0.8),
)  # fmt: skip

_ORGANS = (
    Part("parotid", "gland", ellipsoid((57, -1, 52), (10, 13, 24)), True, 1.3),
    Part("submandibular gland", "gland", ellipsoid((32, -27, 11), (8, 12, 13), -20), True, 1.3),
    Part("thyroid", "thyroid", ellipsoid((16, -17, -60), (7, 10, 21), -25), True, 1),
    Part("carotid", "vessel", column(
        (-135, 14, -14, 4.5, 4.5), (-60, 26, -6, 3.8, 3.8), (0, 27, -5, 4.5, 4.5), (66, 27, 0, 2.8, 2.8)), True, 1.2),
    Part("jugular", "vessel", column(
        (-125, 27, -23, 7, 6), (-70, 34, -11, 7, 5.5), (-30, 36, -1, 6, 6), (10, 38, 4, 5.5, 6),
        (66, 35, 8, 4.5, 4.5)), True, 1.8),
    Part("lung", "lung", ellipsoid((50, 18, -170), (37, 46, 66)), True, 0.6),
)  # fmt: skip

_JAW = (0, -78, 17), (17, -73, 17), (33, -52, 21), (45, -20, 30)
_BONES = (
    Part("skull", "bone", ellipsoid((0, 20, 116), (68, 77, 55))),
    Part("brain", "nerve", ellipsoid((0, 20, 117), (62, 71, 49))),
    Part("mastoid", "marrow", ellipsoid((54, 26, 72), (8, 10, 15)), True, 0.5),
    Part("maxilla", "bone", rod([(0, -78, 62), (20, -68, 62), (29, -40, 64)], 5, 1.6), True),
    Part("cheekbone", "bone", rod([(30, -66, 88), (54, -46, 88), (62, -8, 88)], 4, 1.5), True),
    Part("sinus wall", "bone", ellipsoid((24, -54, 88), (16, 20, 19)), True),
    Part("mandible", "bone", rod(_JAW, 5.5, 2.3), True),
    Part("mandible's marrow", "marrow", rod(_JAW, 2.5, 3.2), True),
    Part("ramus", "bone", column((26, 45, -22, 4, 12, -12), (60, 46, -22, 3, 14, -8), (82, 50, -12, 6, 5)), True),
    Part("hyoid", "bone", rod([(0, -39, 3), (11, -34, 3), (18, -15, 6)], 2.6, 1.3), True),
    Part("thyroid cartilage", "cartilage", rod([(0, -39, -21), (12, -28, -21), (17, -12, -19)], 1.8, 6), True),
    Part("cricoid", "cartilage", column((CRICOID_Z, 0, -19, 12, 13), (CRICOID_Z + 8, 0, -18, 12, 13))),
    Part("clavicle", "bone", rod([(15, -43, -110), (48, -32, -104), (78, -4, -98), (100, 14, -97)], 6), True, 0.8),
    Part("rib", "bone", rod([(14, 22, -88), (42, 25, -96), (62, 0, -113), (30, -36, -126)], 4), True, 0.5),
    Part("sternum", "marrow", column((-190, 0, -52, 15, 6), (-125, 0, -47, 22, 7), (-112, 0, -44, 15, 6))),
    Part("discs", "muscle", column((-190, 0, 11, 15, 11), (-60, 0, 9, 12, 9), (60, 0, 9, 11, 8))),
)


def _vertebra(z: float) -> tuple[Part, ...]:
    width = 11.5 - min(z, 0) / 35
    arch = [(width + 9, 15, z), (13, 22, z), (11, 33, z - 1), (0, 39, z - 2), (0, 50 - min(z, 0) / 8, z - 6)]
    return (
        Part("vertebra", "bone", column((z - 6.5, 0, 9, width, 9), (z + 6.5, 0, 9, width, 9))),
        Part("vertebra's marrow", "marrow", column(*((z + up, 0, 9, width - 2, 7) for up in (-5, 5)))),
        Part("arch", "bone", rod(arch, 2.8, 1.8), True),
    )


_CANALS = (
    Part("cord", "nerve", column((-190, 0, 28, 8, 7), (50, 0, 27, 9, 7.5), (80, 0, 24, 12, 12))),
    Part("sinus", "air", ellipsoid((24, -54, 88), (13, 17, 16)), True),
    Part("nose", "air", ellipsoid((5, -52, 82), (2.5, 36, 13)), True),
    Part("airway", "air", column(
        (-190, 0, -12, 9, 8), (-100, 0, -19, 8.5, 8.5), (-42, 0, -19, 8, 9), (-29, 0, -23, 3.5, 9),
        (-18, 0, -21, 7, 9), (0, 0, -17, 13, 8), (25, 0, -13, 11, 6), (48, 0, -11, 9, 4.5), (74, 0, -14, 13, 9)),
        varies=1),
)  # fmt: skip

_SPINE = tuple(part for z in range(ATLAS_VERTEBRA_Z, -170, -18) for part in _vertebra(z))
PARTS = _MUSCLES + _ORGANS + _BONES + _SPINE + _CANALS
