"""From warped atlases to contours: votes, the atlases' conventions, the MRF."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from atlasfusion.core.atlas import Registered
from atlasfusion.core.box import Box
from atlasfusion.core.grid import Grid
from atlasfusion.core.segmentation import Segment, Segmentation
from atlasfusion.core.volume import Volume
from atlasfusion.core.votes import Evidence, Votes
from atlasfusion.fusion.brightness import with_matched_brightness
from atlasfusion.fusion.corrector.network import Corrector
from atlasfusion.fusion.corrector.training import corrected
from atlasfusion.fusion.evidence import is_uncovered, patient_volumes_cc
from atlasfusion.fusion.layers import Layer, split_layers
from atlasfusion.fusion.mrf.smoothness import smooth_automatically
from atlasfusion.fusion.mrf.solver import Mrf
from atlasfusion.fusion.priors.conventions import follow_conventions
from atlasfusion.fusion.priors.ends import with_usual_ends
from atlasfusion.fusion.priors.threshold import reweighed, thresholded
from atlasfusion.fusion.priors.tumours import outside_tumours, with_tumours_hidden
from atlasfusion.fusion.resolution import DEFAULT, resolve, vote_settings
from atlasfusion.fusion.tuned import Tuned
from atlasfusion.naming.typed import structures_named
from atlasfusion.runtime.progress import SILENT, Progress
from atlasfusion.runtime.threads import map_threads
from atlasfusion.settings import AUTO, METHODS, Settings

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
    layers = split_layers(with_tumours_hidden(with_matched_brightness(registered)))
    voxel_mm = registered.target.grid.voxel_mm
    resolved = [resolve(settings, tuned, voxel_mm) for settings in many]
    counted: dict[tuple[Settings, Layer], Votes] = {}
    for number, settings in enumerate(resolved):
        wanted = list(registered.structures)
        if settings.structures:
            wanted = structures_named(settings.structures, wanted, among="the library")
        needed = [layer for layer in layers if set(layer.structures) & set(wanted)]
        part = progress.part(number / len(many), (number + 1) / len(many))
        corrector, notes = _corrector(many[number], settings, tuned, voxel_mm)
        outcomes = []
        for done, layer in enumerate(needed):
            step = part.part(done / len(needed), (done + 1) / len(needed))
            key = vote_settings(settings), layer
            if key not in counted:
                counted[key] = METHODS[settings.method].function(layer, settings, step.part(0, _VOTING_SHARE_OF_TIME))
            step(_VOTING_SHARE_OF_TIME, "Smoothing the contours")
            adjusted, messages = _adjusted(counted[key], layer, settings, corrector)
            notes += messages
            outcomes.append(_decide(layer, counted[key], adjusted, settings))
        later = {vote_settings(each) for each in resolved[number + 1 :]}
        counted = {key: votes for key, votes in counted.items() if key[0] in later}
        found = {segment.name: (segment, evidence) for outcome in outcomes for segment, evidence in outcome.results}
        yield Fused(
            Segmentation(registered.target.grid, tuple(found[structure.name][0] for structure in wanted)),
            settings,
            _least_agreement(outcomes, registered.target.grid),
            {structure.name: found[structure.name][1] for structure in wanted},
            tuple(structure.name for structure in wanted if structure.name in corrector),
            tuple(notes),
        )


@dataclass(frozen=True, eq=False)
class _Outcome:
    """One layer's results, and its agreement over `box`."""

    results: list[tuple[Segment, Evidence]]
    box: Box
    agreement: np.ndarray


def _corrector(
    asked: Settings, resolved: Settings, tuned: Tuned | None, voxel_mm: float
) -> tuple[Corrector, list[str]]:
    """Return the library's corrector if these are the votes that it was trained on; if not, perhaps a message."""
    if asked.method != AUTO or tuned is None or not tuned.corrector:
        return {}, []
    if (
        vote_settings(resolved) != vote_settings(resolve(DEFAULT, None, voxel_mm))
        or asked.registration != tuned.settings.registration
    ):
        return {}, ["The library's corrector was trained with other settings, so it was not used."]
    return tuned.corrector, []


def _adjusted(votes: Votes, layer: Layer, settings: Settings, corrector: Corrector) -> tuple[Votes, list[str]]:
    if corrector:
        votes = corrected(votes, layer, corrector)
    if settings.background_weight != 1:
        votes = reweighed(votes, settings.background_weight)
    if settings.threshold:
        votes = thresholded(votes, settings.threshold)
    votes, notes = follow_conventions(with_usual_ends(votes, layer), layer) if settings.habits else (votes, [])
    return outside_tumours(votes, layer) if layer.registered.tumours else votes, notes


def _decide(layer: Layer, votes: Votes, adjusted: Votes, settings: Settings) -> _Outcome:
    """Contours come from the adjusted votes; evidence and agreement from the atlases' own."""
    mrf = Mrf(adjusted, layer.target if settings.image_edges else None)
    if settings.smoothness is None:
        labels, smoothness = smooth_automatically(mrf)
    else:
        labels, smoothness = mrf.solve(settings.smoothness), [settings.smoothness] * len(votes.probabilities)

    def result(index: int) -> tuple[Segment, Evidence]:
        box, probability = adjusted.probabilities[index].box, votes.probabilities[index]
        here = box.slices_in(mrf.box)
        segment = Segment.from_mask(layer.structures[index], labels[here] == index + 1, box)
        unsmoothed = int(np.count_nonzero(mrf.unsmoothed[here] == index + 1))
        volumes, uncovered = patient_volumes_cc(layer, index), is_uncovered(layer, index, segment)
        return segment, Evidence(probability, unsmoothed, smoothness[index], len(volumes), volumes, uncovered)

    results = list(map_threads(result, range(len(layer.structures))))
    box = Box.around([votes.box, adjusted.box])
    support = votes.background(box)
    for (segment, _), probability in zip(results, votes.probabilities, strict=True):
        if segment.box.voxels:
            np.copyto(support[segment.box.slices_in(box)], probability.over(segment.box), where=segment.mask)
    support *= 100
    return _Outcome(results, box, np.rint(support, out=support).astype(np.uint8))


def _least_agreement(outcomes: list[_Outcome], grid: Grid) -> Volume:
    box = Box.around(outcome.box for outcome in outcomes)
    box = box if box.voxels else Box.at(0, 1)
    least = np.full(box.shape, 100, np.uint8)
    for outcome in outcomes:
        if outcome.box.voxels:
            here = least[outcome.box.slices_in(box)]
            np.minimum(here, outcome.agreement, out=here)
    return Volume(least, grid.cropped(box))
