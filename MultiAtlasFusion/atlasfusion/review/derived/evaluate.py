"""Making a derived volume from its rule, and flagging what is wrong with it."""

from __future__ import annotations

import glob
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
import scipy  # Its sub-packages are imported on first use.

from atlasfusion.core.box import Box
from atlasfusion.core.margins import ball, dilated, reach_of
from atlasfusion.core.segmentation import Segment, Segmentation, Structure
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.measure.statistics import measure_segment
from atlasfusion.naming.roles import TARGET_TYPES, is_target, is_tumour, roi_type
from atlasfusion.naming.typed import structures_named
from atlasfusion.naming.wording import first_few
from atlasfusion.review.assessment import Assessment, Flag
from atlasfusion.review.derived.barriers import Tissues
from atlasfusion.review.derived.gaps import gap_slices
from atlasfusion.review.derived.rule import DerivedVolume

TARGET_COLOR = (255, 90, 60)
# A tumour this near a target volume is taken to be meant for it, even if the rule does not name it.
_NEAR_TUMOUR_MM = 10.0
_PRIMARY_TUMOUR = re.compile(r"gtv[ _-]?(p|t(?!ot))", re.IGNORECASE)
_IN_NO_TARGET = Flag("tumour_outside", "Lies in none of the target volumes.")


def derived_segment(
    rule: DerivedVolume, segmentation: Segmentation, tissues: Tissues, *, absent: Collection[str] = ()
) -> Segment:
    """Return the volume that a rule gives.

    A margin adds every voxel whose centre is within that distance of a part's, unless a barrier holds it or cuts it
    off.

    Args:
        rule: The rule, with exact names, as `checked_rule` gives them.
        segmentation: The structures as they are now. One with the rule's own name is the volume's earlier version.
        tissues: Those of the scan, on the segmentation's grid. Several rules can share them.
        absent: The structures that are absent or not treated. They are left out.
    """
    others = _others(rule, segmentation, absent)
    union, tumours = others.only(rule.union), others.only(matching(rule.tumours, others.by_name))
    structure = _structure(rule, segmentation, [*union.structures, *tumours.structures])
    pieces = [
        _grown(parts, margin_mm, rule, others, tissues)
        for parts, margin_mm in ((union, rule.margin_mm), (tumours, rule.tumour_margin_mm))
    ]
    box = Box.around(piece.box for piece in pieces)
    mask = (pieces[0].mask_in(box) | pieces[1].mask_in(box)) & (others.only(rule.subtract).labelmap(box) == 0)
    return Segment.from_mask(structure, mask, box)


def derive(
    rule: DerivedVolume,
    segmentation: Segmentation,
    tissues: Tissues,
    *,
    assessments: Iterable[Assessment] = (),
    absent: Collection[str] = (),
) -> tuple[Segment, Assessment]:
    """Return `derived_segment` with its statistics, its own flags, and those that its parts have in `assessments`."""
    segment = derived_segment(rule, segmentation, tissues, absent=absent)
    others = _others(rule, segmentation, absent).by_name
    parts = {*rule.union, *matching(rule.tumours, others)} & set(others)
    inherited = [one for one in assessments if one.name in parts]
    flags = [*volume_flags(segment, rule, segmentation, tissues, absent=absent)]
    flags += with_names((one.name, flag) for one in inherited for flag in one.flags if flag != _IN_NO_TARGET)
    assessment = Assessment(rule.name, segment.structure.value, measure_segment(segment, tissues.image), doubt=0.0)
    if inherited:
        worst = max(inherited, key=lambda one: one.doubt)
        assessment = replace(
            assessment,
            doubt=worst.doubt,
            doubtful_point_mm=worst.doubtful_point_mm,
            doubtful_slice=worst.doubtful_slice,
            voters=worst.voters,
        )
    return segment, replace(assessment, flags=tuple(flags), origin="derived")


def with_names(flagged: Iterable[tuple[str, Flag]]) -> list[Flag]:
    """Return each distinct flag once, with the first few names of the structures that have it in front."""
    names = defaultdict(list)
    for name, flag in flagged:
        names[flag].append(name)
    return [replace(flag, text=f"{first_few(own)}: {flag.text}") for flag, own in names.items()]


def volume_flags(
    volume: Segment,
    rule: DerivedVolume,
    segmentation: Segmentation,
    tissues: Tissues,
    *,
    absent: Collection[str] = (),
) -> tuple[Flag, ...]:
    """Return the flags of a derived volume as it is now, edited or not. A missing or empty source is among them."""
    others = _others(rule, segmentation, absent)
    flags = [*_source_flags(rule, others, absent, tissues)]
    if not volume.box.voxels:
        flags.append(Flag("empty", "Empty: nothing is left of it."))
    return (*flags, *coverage_flags(volume, rule, others))


def coverage_flags(volume: Segment, rule: DerivedVolume, others: Segmentation) -> Iterator[Flag]:
    """Yield the flags of a CTV or PTV that leaves tumour outside or has a gap, however its voxels were made."""
    if volume.box.voxels and _is_target_volume(volume.structure):
        yield from _tumour_flags(volume, matching(rule.tumours, others.by_name), others)
        yield from _gap_flags(volume, others.only(rule.subtract))


def derive_all(
    rules: Sequence[DerivedVolume],
    segmentation: Segmentation,
    image: Volume,
    assessments: Sequence[Assessment],
    *,
    absent: Collection[str] = (),
) -> tuple[Segmentation, tuple[Assessment, ...]]:
    """Return the structures and their assessments with each rule's volume added, in order.

    If there is a target volume among them, a nodal tumour that no target volume touches is flagged.
    """
    tissues, assessed = Tissues(image), list(assessments)
    for rule in rules:
        segment, assessment = derive(rule, segmentation, tissues, assessments=assessed, absent=absent)
        segmentation = Segmentation(segmentation.grid, (*segmentation.segments, segment))
        assessed.append(assessment)
    targets = [segment for segment in segmentation.segments if _is_target_volume(segment.structure)]
    any_derived = any(target.name == rule.name for target in targets for rule in rules)
    for index, (segment, one) in enumerate(zip(segmentation.segments, assessed, strict=True) if any_derived else ()):
        flags = tuple(flag for flag in one.flags if flag != _IN_NO_TARGET)
        missed = _is_nodal_tumour(segment) and not any(map(segment.shared_voxels, targets))
        assessed[index] = replace(one, flags=(_IN_NO_TARGET, *flags) if missed else flags)
    return segmentation, tuple(assessed)


def checked_rule(rule: DerivedVolume, segmentation: Segmentation, *, absent: Collection[str] = ()) -> DerivedVolume:
    """Return a new rule with the names that were typed in it made exact.

    Raises:
        InputError: The volume's name is taken, a name means no structure, or a part is empty.
    """
    if rule.name in segmentation.by_name:
        raise InputError(f'The derived volume cannot be called "{rule.name}". Give it a name that no structure has.')
    known = [*segmentation.structures, *(Structure(name, 0) for name in absent)]
    typed = (name for name in rule.sources if not is_pattern(name, rule))
    rule = rule.renamed({name: structures_named([name], known, among="the result")[0].name for name in typed})
    if empty := [part.name for part in segmentation.only(rule.parts).segments if not part.voxels]:
        raise InputError(f'"{empty[0]}" is empty, so "{rule.name}" would lack it. Contour it, or leave it out.')
    if not {*rule.union, *matching(rule.tumours, segmentation.by_name)} - set(absent):
        raise InputError(f'Nothing is left for "{rule.name}": all its parts are absent. Choose others.')
    return rule


def is_pattern(name: str, rule: DerivedVolume) -> bool:
    return "*" in name and name in rule.tumours


def matching(patterns: Sequence[str], names: Iterable[str]) -> list[str]:
    """Return the names that equal a pattern, in which `*` stands for any text, in any letter case."""
    globs = ["*".join(map(glob.escape, pattern.casefold().split("*"))) for pattern in patterns]
    return [name for name in names if any(fnmatchcase(name.casefold(), one) for one in globs)]


def _others(rule: DerivedVolume, segmentation: Segmentation, absent: Collection[str]) -> Segmentation:
    return segmentation.only(set(segmentation.by_name) - {rule.name, *absent})


def _structure(rule: DerivedVolume, segmentation: Segmentation, parts: Sequence[Structure]) -> Structure:
    earlier = segmentation.by_name.get(rule.name)
    value = earlier.structure.value if earlier else 1 + max((s.value for s in segmentation.structures), default=0)
    structure = Structure(rule.name, value, rule.color or TARGET_COLOR, rule.roi_type)
    of_targets = not rule.roi_type and any(roi_type(part) in TARGET_TYPES for part in parts)
    return replace(structure, roi_type="CTV" if of_targets and roi_type(structure) == "ORGAN" else roi_type(structure))


def _grown(
    parts: Segmentation, margin_mm: float, rule: DerivedVolume, others: Segmentation, tissues: Tissues
) -> Segment:
    """Return the union of `parts` with its margin."""
    footprint = ball(parts.grid, margin_mm)
    box = parts.box.grown(reach_of(footprint)) & parts.grid.box
    grown = union = parts.labelmap(box) > 0
    if footprint.size > 1 and union.any():
        grown = dilated(union, footprint)
        if (blocked := grown & ~union & tissues.blocked(rule, others, box)).any():
            grown = grown & ~blocked
            pieces, count = scipy.ndimage.label(grown)
            reached = np.zeros(count + 1, bool)
            reached[pieces[union]] = True
            grown[grown] = reached[pieces[grown]]
    return Segment.from_mask(Structure(rule.name, 1), grown, box)


def _source_flags(
    rule: DerivedVolume, others: Segmentation, absent: Collection[str], tissues: Tissues
) -> Iterator[Flag]:
    found = others.by_name
    for name in rule.sources:
        if name not in absent and not is_pattern(name, rule) and not (name in found and found[name].box.voxels):
            effect = "lacks it" if name in rule.parts else "is not kept out of it"
            yield Flag("missing_part", f'"{name}" is {"empty" if name in found else "gone"}, so the volume {effect}.')
    if (rule.margin_mm or rule.tumour_margin_mm) and (unknown := tissues.unknown(rule)):
        yield Flag("no_barrier", f"The scan is no CT, so the margin was not kept out of {' or '.join(unknown)}.")


def _is_target_volume(structure: Structure) -> bool:
    return is_target(structure) and not is_tumour(structure)


def _is_nodal_tumour(segment: Segment) -> bool:
    """Return whether a structure is a tumour whose name does not say that it is the primary."""
    return is_tumour(segment.structure) and not _PRIMARY_TUMOUR.search(segment.name)


def _tumour_flags(volume: Segment, included: Collection[str], others: Segmentation) -> Iterator[Flag]:
    """Flag what is left outside of the rule's own tumours, and of any other nearby but a primary."""
    footprint = ball(others.grid, _NEAR_TUMOUR_MM)
    for tumour in others.segments:
        if tumour.name not in included:
            if not _is_nodal_tumour(tumour):
                continue
            box = tumour.box.grown(reach_of(footprint))
            if not (box & volume.box).voxels or not volume.mask_in(box)[dilated(tumour.mask_in(box), footprint)].any():
                continue
        if outside := tumour.voxels - tumour.shared_voxels(volume):
            share, size_cc = max(outside / tumour.voxels, 0.01), max(outside * others.grid.voxel_cc, 0.1)
            yield Flag("tumour_outside", f'{share:.0%} of "{tumour.name}" ({size_cc:.1f} cc) lies outside it.')


def _gap_flags(volume: Segment, subtracted: Segmentation) -> Iterator[Flag]:
    if slices := gap_slices(volume, subtracted.grid, meant=subtracted.segments):
        where = f"slice {slices[0]}" if len(slices) == 1 else f"{len(slices)} slices from {slices[0]} to {slices[-1]}"
        yield Flag("gap", f"Has a gap on {where}.")
