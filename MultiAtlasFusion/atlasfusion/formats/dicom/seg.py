"""DICOM Segmentations: binary, fractional and label map."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset, FileDataset, dcmread

from atlasfusion.core.box import Box, as_index
from atlasfusion.core.grid import Grid
from atlasfusion.core.notes import Notify
from atlasfusion.core.segmentation import MOST_STRUCTURES, Color, Segment, Segmentation, Structure
from atlasfusion.errors import InputError
from atlasfusion.formats import skipping
from atlasfusion.formats.checks import MOST_LAYERED_VOXELS, check_size
from atlasfusion.formats.dicom.attributes import items_of, number_of, parsing, text_of, texts_in, words_of
from atlasfusion.formats.dicom.decoders import decoder_for
from atlasfusion.formats.dicom.frames import Frame, are_placed, frames_of
from atlasfusion.formats.dicom.header import Header
from atlasfusion.formats.dicom.pixels import transfer_syntax
from atlasfusion.formats.dicom.placing import Planes, SliceAxis, restacked
from atlasfusion.formats.dicom.references import References
from atlasfusion.formats.dicom.series import Series, slice_affine
from atlasfusion.formats.dicom.slabs import SAME_PLANE_MM, distinct_planes, steady_gaps
from atlasfusion.formats.numbering import made_distinct
from atlasfusion.formats.roi_types import roi_type_of_codes

# The cosine within which frames are parallel to one another, or to the scan's slices: 0.1 mm over 500 mm.
_PARALLEL = 2e-4


@dataclass(frozen=True, eq=False)
class _Piece:
    """A segment's pixels in one frame, as a segment of one slice."""

    frame: int
    pixels: Segment


def seg_references(header: Header) -> References:
    with parsing(header.path):
        return _references(dcmread(header.path, force=True, stop_before_pixels=True), header)


def seg_structures(path: Path) -> tuple[Structure, ...]:
    """Return the structures that the file lists, but for those that it has no frame of."""
    with parsing(path):
        dataset = dcmread(path, force=True, stop_before_pixels=True)
        groups = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
        items = [item for keyword in groups for item in items_of(dataset, keyword, "SegmentIdentificationSequence")]
        framed = {item.get("ReferencedSegmentNumber") for item in items}
        return tuple(one for number, one in _structures(dataset, path).items() if number in framed or not framed)


def read_seg(
    header: Header, grid: Grid | None, series: Series | None, note: Notify, *, ignore_ids: bool
) -> Segmentation:
    """Return the segments in the file's own pixels: on the slices of `grid` if they are parallel, else on their own."""
    path = header.path
    with parsing(path):
        dataset = dcmread(path, force=True)
        if not are_placed(dataset):
            raise InputError(f"{path} does not say where its frames lie in the patient. Export it with its scan again.")
        structures, frames, references = _structures(dataset, path), frames_of(dataset), _references(dataset, header)
        shape = int(dataset.Rows), int(dataset.Columns)
        check_size((*shape, len(frames)), path, MOST_LAYERED_VOXELS)
        pieces = _pieces(dataset, frames, path)
    stated_mm = number_of(frames[0].group("PixelMeasuresSequence"), "SpacingBetweenSlices")
    stack, axis, spacing_mm = _stack(frames, shape, series.grid if series else grid, series, abs(stated_mm or 0), path)
    corners = stack.to_index(np.array([frame.position for frame in frames]))
    if series is not None and not ignore_ids:
        on_slices = Planes.of(corners[:, 0] * axis.step_mm, axis).on_slices
        references.check_pairing(list(series.slices), path, on_slices=on_slices, note=note)
    # Slices that are evenly left out are the spacing of another series, unless the file says that they are not.
    trusted = bool(stated_mm) or (series is not None and references.name_series_of(list(series.slices)))
    notes = skipping.about(
        "Empty, so taken as not contoured", [one.name for number, one in structures.items() if not pieces[number]]
    )
    segments = []
    for number in filter(pieces.get, structures):
        segment = _stacked(structures[number], pieces[number], corners, axis, spacing_mm, trusted=trusted)
        if segment.box.voxels:
            segments.append(segment)
            heights = corners[[piece.frame for piece in pieces[number]], 0] * axis.step_mm
            if missed := int(np.count_nonzero(~axis.holds(heights))):
                notes.append(skipping.beyond(segment.name, missed, f"{len(heights)} frames"))
        else:
            notes.append(skipping.outside(segment.name))
    if not segments:
        raise skipping.nothing_usable(path, notes)
    for one in notes:
        note(one)
    return Segmentation(stack, tuple(segments))


def _references(dataset: Dataset, header: Header) -> References:
    series = items_of(dataset, "ReferencedSeriesSequence")
    images = items_of(dataset, "ReferencedSeriesSequence", "ReferencedInstanceSequence")
    uids = texts_in(series, "SeriesInstanceUID"), texts_in(images, "ReferencedSOPInstanceUID")
    return References(header.patient, *uids, texts_in([dataset], "FrameOfReferenceUID"))


def _structures(dataset: Dataset, path: Path) -> dict[int, Structure]:
    """Return the structures by segment number. A label map's segment 0 is its background."""
    items = {int(item.SegmentNumber): item for item in items_of(dataset, "SegmentSequence")}
    if len(items) != len(items_of(dataset, "SegmentSequence")) or not items:
        raise ValueError("its segments are not numbered one by one")
    if text_of(dataset, "SegmentationType") == "LABELMAP":
        items.pop(int(dataset.get("PixelPaddingValue") or 0), None)
    if len(items) > MOST_STRUCTURES:
        raise InputError(f"{path} lists more than {MOST_STRUCTURES} segments. Export only those that you need.")
    structures = []
    for number, item in items.items():
        codes = items_of(item, "SegmentedPropertyTypeCodeSequence") + items_of(
            item, "SegmentedPropertyCategoryCodeSequence"
        )
        name = words_of(item, "SegmentLabel") or words_of(item, "SegmentDescription")
        roi_type = roi_type_of_codes(text_of(code, "CodeValue") for code in codes)
        structures.append(Structure(name, number, _color(item), roi_type))
    return dict(zip(items, made_distinct(structures), strict=True))


def _color(item: Dataset) -> Color | None:
    from highdicom.color import CIELabColor

    try:
        red, green, blue = CIELabColor.from_dicom_value(list(item.RecommendedDisplayCIELabValue)).to_rgb(clip=True)
    except (AttributeError, TypeError, ValueError):
        return None
    return int(red), int(green), int(blue)


def _pieces(dataset: FileDataset, frames: list[Frame], path: Path) -> dict[int, list[_Piece]]:
    """Return the pixels of each segment number, frame by frame, so that no more than one frame is whole at a time."""
    kind, unnamed = text_of(dataset, "SegmentationType"), Structure("", 1)
    # A pixel of a fractional segment is inside from one half up.
    least = (int(dataset.get("MaximumFractionalValue") or 255) + 1) // 2 if kind == "FRACTIONAL" else 1
    numbers = [frame.group("SegmentIdentificationSequence").get("ReferencedSegmentNumber") for frame in frames]
    if kind != "LABELMAP" and not set(numbers) <= {item.SegmentNumber for item in dataset.SegmentSequence}:
        raise ValueError("a frame belongs to no segment")
    pieces = defaultdict(list)
    for index, (number, pixels) in enumerate(zip(numbers, _stored_frames(dataset, len(frames), path), strict=True)):
        if kind == "LABELMAP":
            for segment in Segmentation.from_labelmap(pixels, Grid.axis_aligned(pixels.shape)).segments:
                pieces[segment.structure.value].append(_Piece(index, segment))
        elif (segment := Segment.from_mask(unnamed, pixels >= least)).box.voxels:
            pieces[int(number or 0)].append(_Piece(index, segment))
    return pieces


def _stored_frames(dataset: FileDataset, count: int, path: Path) -> Iterator[np.ndarray]:
    """Yield the pixels of each frame, as an array of one slice."""
    syntax = dataset.file_meta.TransferSyntaxUID = transfer_syntax(dataset)
    decoder, shape = decoder_for(syntax, path), (1, dataset.Rows, dataset.Columns)
    if syntax.is_encapsulated or dataset.BitsAllocated != 1:
        yield from (frame.reshape(shape) for frame, _ in decoder.iter_array(dataset, raw=True))
        return
    # Frames follow one another bit by bit. pydicom cannot read those that start within a byte.
    packed, size = np.frombuffer(dataset.PixelData, np.uint8), math.prod(shape)
    for start in range(0, count * size, size):
        bits = np.unpackbits(packed[start // 8 : (start + size + 7) // 8], bitorder="little")
        yield bits[start % 8 :][:size].reshape(shape)


def _stack(
    frames: list[Frame], shape: tuple[int, int], grid: Grid | None, series: Series | None, stated_mm: float, path: Path
) -> tuple[Grid, SliceAxis, float]:
    """Return the grid that holds the frames' pixels, its slices, and the spacing that the frames were made at."""
    first = frames[0]
    affine = slice_affine(first.position, first.orientation, first.pixel_spacing, path)
    layouts = np.array([frame.orientation + frame.pixel_spacing for frame in frames])
    if np.ptp(layouts, axis=0).max() > 10 * _PARALLEL:
        raise InputError(f"The frames of {path} differ in direction or pixel spacing. Export it as one stack.")
    normal, positions = affine[:3, 0].copy(), np.array([frame.position for frame in frames])
    heights = positions @ normal
    spacing_mm = _spacing_mm(distinct_planes(heights)[0], stated_mm, first.thickness_mm)
    if grid is not None and np.abs(normal @ grid.affine[:3, 1:3] / grid.spacing_mm[1:]).max() < _PARALLEL:
        axis, affine[:3, 0] = SliceAxis.of(grid, series), grid.affine[:3, 0]
        affine[:3, 3] -= affine[:3, 0] * grid.to_index(first.position)[0]
    else:
        steps = max(1, round(np.ptp(heights) / spacing_mm))
        span = positions[heights.argmax()] - positions[heights.argmin()]
        # Frames that drift sideways in step with their height are from a tilted gantry.
        drift = (
            positions
            - positions[heights.argmin()]
            - np.outer(heights - heights.min(), span) / max(np.ptp(heights), 1e-9)
        )
        if np.ptp(heights) < SAME_PLANE_MM:
            steps, affine[:3, 0] = 0, normal * spacing_mm
        else:
            affine[:3, 0] = (span if np.abs(drift).max() < 2 * SAME_PLANE_MM else normal * np.ptp(heights)) / steps
        affine[:3, 3] = positions[heights.argmin()]
        check_size((*shape, steps + 1), path)
        axis = SliceAxis.of(Grid((steps + 1, *shape), affine), None)
    # Each frame may be cropped in its own way.
    offsets = np.rint(Grid((1, 1, 1), affine).to_index(positions)[:, 1:])
    box = Box.at((0, *offsets.min(axis=0)), (axis.count, *(np.ptp(offsets, axis=0) + shape)))
    check_size(box.shape[::-1], path)
    return Grid(box.shape, affine).cropped(box), axis, spacing_mm


def _spacing_mm(planes: np.ndarray, stated_mm: float, thickness_mm: float) -> float:
    """Empty frames may be left out, so the gaps between frames are only multiples of the spacing."""
    gaps = np.diff(planes)
    for guess in (stated_mm, thickness_mm):
        if (
            guess > SAME_PLANE_MM
            and (np.abs(gaps - np.maximum(1, np.rint(gaps / guess)) * guess) <= SAME_PLANE_MM).all()
        ):
            return guess
    return float(gaps[gaps < gaps.min() + SAME_PLANE_MM].mean()) if gaps.size else 1.0


def _stacked(
    structure: Structure,
    pieces: list[_Piece],
    corners: np.ndarray,
    axis: SliceAxis,
    spacing_mm: float,
    *,
    trusted: bool,
) -> Segment:
    at = corners[[piece.frame for piece in pieces]]
    planes = Planes.of(at[:, 0] * axis.step_mm, axis)
    starts = np.column_stack([planes.of_contour, np.rint(at[:, 1:])])
    moved = [
        Segment(structure, piece.pixels.box.shifted(as_index(start)), piece.pixels.mask)
        for piece, start in zip(pieces, starts, strict=True)
    ]
    bridges = (np.diff(planes.heights_mm) < 1.5 * spacing_mm) | (steady_gaps(planes.heights_mm) & (not trusted))
    source_of = planes.plane_of_slices(axis, bridges & ~planes.adjacent(axis), lone_mm=spacing_mm)
    return restacked(Segment.union(structure, moved), source_of)
