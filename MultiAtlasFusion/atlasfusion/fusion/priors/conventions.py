"""Restoring the conventions that most atlases keep: flat borders, and staying out of tissues."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from atlasfusion.core.box import Box
from atlasfusion.core.conventions import SOLID, TISSUES_HU, Conventions, is_solid, is_tissue
from atlasfusion.core.morphology import dilate, holes
from atlasfusion.core.volume import Volume
from atlasfusion.core.votes import ProbabilityMap, Votes
from atlasfusion.fusion.layers import Layer

# It is a convention if this share of the atlases keep it.
MAJORITY = 2 / 3
# A convention that would leave a structure less than this share of its votes points to a bad fit, and is not followed.
LEAST_KEPT = 0.6


def follow_conventions(votes: Votes, layer: Layer) -> tuple[Votes, list[str]]:
    """Return the votes with the atlases' flat borders made flat, and none in a tissue that their structure avoids.

    A convention that would cost a structure much of its votes is not followed; the messages say so.
    """
    conventions = [atlas.conventions for atlas in layer.atlases]
    names = [structure.name for structure in votes.structures]
    probabilities, notes = list(votes.probabilities), []

    def adopt(changed: dict[int, ProbabilityMap], otherwise: str) -> None:
        if all(new.array.sum() >= LEAST_KEPT * probabilities[index].array.sum() for index, new in changed.items()):
            for index, new in changed.items():
                probabilities[index] = new.trimmed()
        else:
            notes.append(otherwise)

    for lowers, uppers in _flat_borders(conventions, names):
        listed = ", ".join(names[index] for index in lowers + uppers)
        adopt(
            _flattened(probabilities, lowers, uppers), f"The border between {listed} could not be laid flat. Check it."
        )
    for index, name in enumerate(names):
        seen = [one.structures[name].avoids for one in conventions if name in one.structures]
        avoided = [
            tissue
            for tissue in (*TISSUES_HU, SOLID)
            if sum(tissue in each for each in seen) >= MAJORITY * len(seen) > 0
        ]
        if layer.hounsfield and avoided and probabilities[index].box.voxels:
            kept = _kept_out(probabilities[index], layer.target.cropped(probabilities[index].box), avoided)
            adopt({index: kept}, f"Much of {name} lies in {' or '.join(avoided)}, unlike in the atlases. Check it.")
    return replace(votes, probabilities=tuple(probabilities)), notes


def _flat_borders(conventions: list[Conventions], names: list[str]) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the structures below and above each plane. IIA and IIB both stand on III, so the three share one."""
    seen = Counter((lower, upper) for one in conventions for lower, upper in one.flat)
    planes: list[tuple[set[str], set[str]]] = []
    for (lower, upper), count in sorted(seen.items()):
        both = sum(lower in one.structures and upper in one.structures for one in conventions)
        if lower in names and upper in names and count >= MAJORITY * both:
            joined = [plane for plane in planes if lower in plane[0] or upper in plane[1]]
            planes = [plane for plane in planes if plane not in joined]
            planes.append(
                ({lower}.union(*(plane[0] for plane in joined)), {upper}.union(*(plane[1] for plane in joined)))
            )
    for lowers, uppers in planes:
        if not lowers & uppers:
            yield sorted(map(names.index, lowers)), sorted(map(names.index, uppers))


def _flattened(probabilities: list[ProbabilityMap], lowers: list[int], uppers: list[int]) -> dict[int, ProbabilityMap]:
    """Find the plane that the fewest votes cross, and hand those votes to the structures on its other side."""
    box = Box.around(probabilities[index].box for index in lowers + uppers)
    below, above = (np.array([probabilities[index].over(box) for index in side]) for side in (lowers, uppers))
    if not (below.any() and above.any()):
        return {}
    balance = np.cumsum(below.sum(axis=(0, 2, 3), dtype=float) - above.sum(axis=(0, 2, 3), dtype=float))
    plane = 1 + int(np.argmax(balance))
    flattened = {}
    for side, own, other, start, stop in (
        (lowers, below, above, 0, plane),
        (uppers, above, below, plane, len(balance)),
    ):
        # A structure takes votes only within its footprint, and first where it has some of its own.
        footprint = own.max(axis=1, keepdims=True)
        own, crossing = own[:, start:stop], other[:, start:stop].sum(axis=0)
        claim = own + np.float32(1e-3) * footprint
        gained = claim * (
            np.minimum(crossing, footprint.sum(axis=0)) / np.maximum(claim.sum(axis=0), np.float32(1e-12))
        )
        part = Box.at(np.add(box.start, (start, 0, 0)), own.shape[1:])
        flattened.update({index: ProbabilityMap(part, array) for index, array in zip(side, own + gained, strict=True)})
    return flattened


def _kept_out(probability: ProbabilityMap, ct: Volume, tissues: list[str]) -> ProbabilityMap:
    """Drop the votes in those tissues, except in specks that the structure surrounds: plaque, clips and streaks."""
    forbidden = np.zeros(probability.box.shape, bool)
    for tissue in TISSUES_HU.keys() & tissues:
        forbidden |= is_tissue(tissue, ct.array)
    inside = probability.array >= 0.5
    if (forbidden & inside).any():
        forbidden &= ~holes(inside & ~forbidden, in_slices=True)
    if SOLID in tissues:
        # The outermost pixels of a mass are partly air, and a lung is usually drawn through them.
        forbidden |= ~dilate(~is_solid(ct.array, ct.grid.spacing_mm), (0, 1, 1))
    return ProbabilityMap(probability.box, np.where(forbidden, np.float32(0), probability.array))
