"""From an RTSTRUCT's contours to voxels. Each ROI is judged on its own, since each may come from another series."""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from atlasfusion.core.grid import Grid
from atlasfusion.core.notes import Note, Notify
from atlasfusion.core.segmentation import Segment, Segmentation
from atlasfusion.formats import polygons, skipping
from atlasfusion.formats.dicom.contours import FlatContours
from atlasfusion.formats.dicom.oblique import fill_oblique
from atlasfusion.formats.dicom.placing import Planes, SliceAxis, nearest_plane, restacked
from atlasfusion.formats.dicom.series import Series
from atlasfusion.formats.dicom.slabs import DrawnPlanes
from atlasfusion.formats.dicom.structure_set import Roi, StructureSet, read_structure_set
from atlasfusion.naming.wording import counted

_BRIDGED = "Drawn at another spacing than the slices, so each slice took the nearest contour"
_STRIPED = "Drawn with slices left out in between, which stay empty"
_OBLIQUE = "Drawn on planes that cross the slices, and resampled"


def read_rtstruct(path: Path, grid: Grid, series: Series | None, note: Notify, *, ignore_ids: bool) -> Segmentation:
    """Return the contoured ROIs on a scan's grid. `series` is the scan, if it came from DICOM."""
    structure_set = read_structure_set(path)
    placer = _Placer(structure_set, grid, series)
    if series is not None and not ignore_ids:
        on_slices = any(planes.on_slices for planes in placer.planes.values()) or not placer.flat
        structure_set.check_pairing(list(series.slices), path, on_slices=on_slices, note=note)
    segments = tuple(filter(None, map(placer.place, structure_set.rois)))
    notes = _about_the_list(structure_set) + placer.notes
    if not segments:
        raise skipping.nothing_usable(path, notes)
    for one in notes + [one for remark, names in placer.remarks.items() for one in skipping.about(remark, names)]:
        note(one)
    return Segmentation(grid, segments)


def filled_on_planes(roi: Roi, grid: Grid, planes: np.ndarray) -> Segment:
    """Return an ROI that was drawn on `planes`, which are values of k on the grid, with one mask slice for each."""
    flat = FlatContours.of(roi, grid) if roi.contours else None
    if flat is None or flat.flat_axis:
        return Segment.empty(roi.structure)
    return flat.filled(nearest_plane(planes, flat.k))


class _Placer:
    """Places the ROIs of one structure set, and collects what there is to say about them."""

    def __init__(self, structure_set: StructureSet, grid: Grid, series: Series | None) -> None:
        self._set, self._grid, self._series = structure_set, grid, series
        self._onto = series.grid if series else grid
        self._slice_uids = {header.uid for header in series.slices} if series else set()
        self._frame = _frame_of_scan(structure_set, series)
        self.notes: list[Note] = []
        self.remarks: dict[str, list[str]] = defaultdict(list)
        drawn = [roi for roi in structure_set.rois if roi.is_drawn and not self._problem(roi)]
        self.flat = {roi: flat for roi in drawn if (flat := FlatContours.of(roi, self._onto))}
        self.planes = {
            roi: Planes.of(flat.k * flat.stack.spacing_mm[0], self._axis(flat))
            for roi, flat in self.flat.items()
            if flat.outlines
        }
        self._drawn = {axis: self._drawn_along(axis) for axis in {self.flat[roi].flat_axis for roi in self.planes}}

    def place(self, roi: Roi) -> Segment | None:
        name, problem = roi.structure.name, self._problem(roi)
        specks = self.flat[roi].lost_specks if roi in self.flat else len(roi.specks)
        for kind, count in (roi.skipped | {"one- or two-point contour": specks}).items():
            if count:
                self.notes.append(Note(f'"{name}": skipped {counted(count, kind)}.', (name,)))
        if not problem and (roi.contours or roi in self.planes):
            try:
                segment, remark = self._along_slices(roi) if roi in self.planes else self._across_slices(roi)
            except polygons.TooIntricateError:
                problem = "it is too intricate to be anatomy"
            else:
                if segment is not None:
                    return self._accepted(roi, segment, remark)
                problem = "its contours do not lie in the slices of this image, and enclose no volume"
        if problem:
            self.notes.append(skipping.skipped(name, problem))
        return None

    def _accepted(self, roi: Roi, segment: Segment, remark: str) -> Segment | None:
        name = segment.name
        if not segment.box.voxels:
            self.notes.append(skipping.outside(name))
            return None
        if remark:
            self.remarks[remark].append(name)
        flat = self.flat.get(roi)
        if flat and (missed := int(np.count_nonzero((flat.k <= -0.5) | (flat.k >= flat.stack.shape[0] - 0.5)))):
            self.notes.append(skipping.beyond(name, missed, f"{len(flat.k)} contours"))
        return segment

    def _problem(self, roi: Roi) -> str:
        if self._frame and roi.frame_uid not in ("", self._frame) and roi.image_uid not in self._slice_uids:
            return "it is in another frame of reference than the scan"
        return roi.problem

    def _drawn_along(self, flat_axis: int) -> tuple[DrawnPlanes, np.ndarray]:
        """Return the planes of all ROIs that are flat along an axis, and the heights of those that are on slices."""
        parallel = [planes for roi, planes in self.planes.items() if self.flat[roi].flat_axis == flat_axis]
        on_slices = np.concatenate([[], *(planes.heights_mm for planes in parallel if planes.on_slices)])
        return DrawnPlanes.of([planes.heights_mm for planes in parallel]), np.unique(on_slices)

    def _axis(self, flat: FlatContours) -> SliceAxis:
        return SliceAxis.of(flat.stack, None if flat.flat_axis else self._series)

    def _across_slices(self, roi: Roi) -> tuple[Segment | None, str]:
        return fill_oblique(roi.structure, roi.contours, self._grid), _OBLIQUE

    def _along_slices(self, roi: Roi) -> tuple[Segment, str]:
        flat, planes = self.flat[roi], self.planes[roi]
        axis = self._axis(flat)
        foreign = self._is_foreign(roi)
        drawn, drawn_on_slices_mm = self._drawn[flat.flat_axis]
        bridges = planes.bridges(axis, drawn, foreign=foreign)
        remark = _BRIDGED if bridges.any() or (not planes.on_slices and planes.is_restepped(axis)) else ""
        if planes.on_slices and not foreign and self._is_own(roi, axis):
            # The planning system shows these slices empty too.
            bridges, remark = np.zeros_like(bridges), _STRIPED if bridges.any() else ""
        source_of = planes.plane_of_slices(axis, bridges, drawn_mm=drawn_on_slices_mm)
        used = np.isin(planes.of_contour, source_of)
        segment = restacked(flat.filled(np.where(used, planes.of_contour, -1)), source_of)
        return Segmentation(flat.stack, (segment,)).on(self._grid).segments[0], remark

    def _is_foreign(self, roi: Roi) -> bool:
        """Return whether the ROI refers to a slice of another series, in a file whose references are intact."""
        if self._series is None or not roi.image_uid or roi.image_uid in self._slice_uids:
            return False
        return len(self._set.series_uids) > 1 or not self._slice_uids.isdisjoint(self._set.image_uids)

    def _is_own(self, roi: Roi, axis: SliceAxis) -> bool:
        """Return whether the ROI was drawn on these very slices. An image file has only their number to show it."""
        if roi.image_uid and roi.image_uid in self._slice_uids:
            return True
        named = self._series is not None and self._set.name_series_of(list(self._series.slices))
        return len(self._set.series_uids) == 1 and (named or self._set.listed_slices == len(axis.measured_mm))


def _frame_of_scan(structure_set: StructureSet, series: Series | None) -> str:
    """Return the frame of reference that an ROI must be in; empty if the ROIs' UIDs say nothing."""
    frames = Counter(roi.frame_uid for roi in structure_set.rois if roi.is_drawn and roi.frame_uid)
    own = series.slices[0].frame_uid if series else ""
    # Some anonymisers replace the UID in the set's list of frames, and leave the old one in each ROI.
    several = len(structure_set.listed_frames) > 1
    if own in frames or (several and own in structure_set.listed_frames):
        return own
    return max(frames, key=frames.__getitem__, default="") if several else ""


def _about_the_list(structure_set: StructureSet) -> list[Note]:
    orphans = [
        Note(f"ROI number {number} has contours but is not in the list of ROIs, so it was skipped.")
        for number in structure_set.orphans
    ]
    empty = [roi.structure.name for roi in structure_set.rois if not (roi.is_drawn or roi.skipped or roi.problem)]
    return orphans + skipping.about("Empty, so taken as not contoured", empty)
