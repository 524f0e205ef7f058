"""From warped atlases to contours: votes, the atlases' habits, the MRF."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from atlasfusion.atlas import Registered
from atlasfusion.box import Box
from atlasfusion.errors import InputError
from atlasfusion.fusion.candidates import resolve, vote_settings
from atlasfusion.fusion.evidence import Evidence, is_uncovered, patient_volumes_cc
from atlasfusion.fusion.habits import follow_habits
from atlasfusion.fusion.layers import Layer, split_layers
from atlasfusion.fusion.mrf import Mrf
from atlasfusion.fusion.smoothness import smooth_automatically
from atlasfusion.fusion.tuned import Tuned
from atlasfusion.fusion.votes import Votes
from atlasfusion.grid import Grid
from atlasfusion.library.names import same_structure_key
from atlasfusion.progress import SILENT, Progress
from atlasfusion.segmentation import Segment, Segmentation, Structure
from atlasfusion.settings import METHODS, Settings
from atlasfusion.threads import map_threads
from atlasfusion.volume import Volume

_VOTING_SHARE_OF_TIME = 0.8


@dataclass(frozen=True, eq=False)
class Fused:
    """Contours on the target's canonical grid, and what they rest on.

    `settings` name the method and its options in full. `agreement` is the percentage of the votes that back each
    voxel's label, on a crop of the grid. `corrected` names the structures that the library's corrector worked on.
    """

    segmentation: Segmentation
    settings: Settings
    agreement: Volume
    evidence: dict[str, Evidence]
    corrected: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def fuse_labels(
    registered: Registered, settings: Settings, *, tuned: Tuned | None = None, progress: Progress = SILENT
) -> Fused:
    """Return a segment, perhaps empty, for every structure that was asked for."""
    return next(fuse_many(registered, [settings], tuned=tuned, progress=progress))


def fuse_many(
    registered: Registered, many: Sequence[Settings], *, tuned: Tuned | None = None, progress: Progress = SILENT
) -> Iterator[Fused]:
    """Yield the result of each of the settings. Those that differ only in what follows the voting vote once."""
    layers = split_layers(registered)
    resolved = [resolve(settings, tuned) for settings in many]
    counted: dict[tuple[Settings, Layer], Votes] = {}
    for number, settings in enumerate(resolved):
        wanted = _wanted(registered.structures, settings.structures)
        needed = [layer for layer in layers if set(layer.structures) & set(wanted)]
        part = progress.part(number / len(many), (number + 1) / len(many))
        outcomes, notes = [], []
        for done, layer in enumerate(needed):
            step = part.part(done / len(needed), (done + 1) / len(needed))
            key = vote_settings(settings), layer
            if key not in counted:
                counted[key] = METHODS[settings.method].function(layer, settings, step.part(0, _VOTING_SHARE_OF_TIME))
            step(_VOTING_SHARE_OF_TIME, "Smoothing the contours")
            adjusted = _reweighed(counted[key], settings)
            if settings.habits:
                adjusted, broken = follow_habits(adjusted, layer, registered.hounsfield)
                notes += broken
            outcomes.append(_decide(layer, counted[key], adjusted, settings))
        later = {vote_settings(each) for each in resolved[number + 1 :]}
        counted = {key: votes for key, votes in counted.items() if key[0] in later}
        found = {segment.name: (segment, evidence) for outcome in outcomes for segment, evidence in outcome.results}
        yield Fused(
            Segmentation(registered.target.grid, tuple(found[structure.name][0] for structure in wanted)),
            settings,
            _least_agreement(outcomes, registered.target.grid),
            {structure.name: found[structure.name][1] for structure in wanted},
            notes=tuple(notes),
        )


@dataclass(frozen=True, eq=False)
class _Outcome:
    """One layer's results, and its agreement over `box`."""

    results: list[tuple[Segment, Evidence]]
    box: Box
    agreement: np.ndarray


def _wanted(structures: tuple[Structure, ...], names: tuple[str, ...] | None) -> list[Structure]:
    if names is None:
        return list(structures)
    wanted: set[Structure] = set()
    for name in names:
        key = same_structure_key(name)
        found = [each for each in structures if each.name == name] or [
            each for each in structures if same_structure_key(each.name) == key
        ]
        if not found:
            known = ", ".join(structure.name for structure in structures)
            raise InputError(f'The atlases have no structure called "{name}". Choose from: {known}.')
        wanted.update(found)
    return [structure for structure in structures if structure in wanted]


def _reweighed(votes: Votes, settings: Settings) -> Votes:
    if settings.background_weight not in (None, 1):
        votes = votes.with_background_weight(settings.background_weight or 1)
    return votes.with_threshold(settings.threshold) if settings.threshold else votes


def _decide(layer: Layer, votes: Votes, adjusted: Votes, settings: Settings) -> _Outcome:
    """Contours come from the adjusted votes; evidence and agreement from the atlases' own."""
    mrf = Mrf(adjusted, layer.target if settings.image_edges else None)
    if settings.smoothness is None:
        labels, smoothness = smooth_automatically(mrf)
    else:
        labels, smoothness = mrf.solve(settings.smoothness), [settings.smoothness] * len(votes.shares)

    def result(index: int) -> tuple[Segment, Evidence]:
        box, share = adjusted.shares[index].box, votes.shares[index]
        here = box.slices_in(mrf.box)
        segment = Segment.from_mask(layer.structures[index], labels[here] == index + 1, box)
        unsmoothed = int(np.count_nonzero(mrf.unsmoothed[here] == index + 1))
        volumes, uncovered = patient_volumes_cc(layer, index), is_uncovered(layer, index, segment)
        return segment, Evidence(
            share.box, share.array, unsmoothed, smoothness[index], len(volumes), volumes, uncovered
        )

    results = list(map_threads(result, range(len(layer.structures))))
    box = Box.around([votes.box, adjusted.box])
    backing = votes.background(box)
    for (segment, _), share in zip(results, votes.shares, strict=True):
        if segment.box.voxels:
            np.copyto(backing[segment.box.slices_in(box)], share.over(segment.box), where=segment.mask)
    backing *= 100
    return _Outcome(results, box, np.rint(backing, out=backing).astype(np.uint8))


def _least_agreement(outcomes: list[_Outcome], grid: Grid) -> Volume:
    box = Box.around(outcome.box for outcome in outcomes)
    box = box if box.voxels else Box.at(0, 1)
    least = np.full(box.shape, 100, np.uint8)
    for outcome in outcomes:
        if outcome.box.voxels:
            here = least[outcome.box.slices_in(box)]
            np.minimum(here, outcome.agreement, out=here)
    return Volume(least, grid.cropped(box))
