"""Slices with contours on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from atlasfusion.core.box import Box
from atlasfusion.core.intensity import normalise
from atlasfusion.core.segmentation import Color, Segment, Segmentation
from atlasfusion.core.volume import Volume

AXIAL, CORONAL, SAGITTAL = 0, 1, 2
# A slice's axis, and its index along that axis.
SlicePlace = tuple[int, int]

UNCOLORED: Color = (255, 200, 0)
_RED: Color = (255, 50, 40)
_WHITE: Color = (255, 255, 255)
CONTEXT_MM = 25
# Of the intensity curve: about -430 to 430 HU, with most of the greys spent on fat and muscle.
_WINDOW = (0.2, 0.8)
_LEFT_AND_RIGHT_EDGES = {AXIAL: "RL", CORONAL: "RL", SAGITTAL: "AP"}


def draw_slices(
    standard: Volume,
    result: Segmentation,
    slices: Sequence[SlicePlace],
    *,
    reference: Segmentation | None = None,
    inches: float = 3.0,
) -> bytes:
    """Return a PNG of the slices side by side, zoomed on the contours.

    The result's are solid, and the reference's dashed and white.
    Everything lies on one canonical grid, and the image is in standard units.
    """
    grid, references = standard.grid, reference.segments if reference else ()
    contoured = Box.around(segment.box for segment in (*result.segments, *references))
    shown = contoured.grown(grid.voxels_in(CONTEXT_MM)) & grid.box if contoured.voxels else grid.box
    figure = Figure((inches * len(slices), inches), dpi=130, facecolor="black")
    for place, (axis, index) in enumerate(slices):
        axes = figure.add_axes(((place + 0.01) / len(slices), 0, 0.98 / len(slices), 1))
        along = np.arange(3) == axis
        sheet = Box.at(np.where(along, index, shown.start), np.where(along, 1, shown.shape))
        for segment in references:
            _outline(axes, segment, sheet, axis, color=_WHITE, style="dashed")
        for segment in result.segments:
            _outline(axes, segment, sheet, axis, color=segment.structure.color or UNCOLORED, style="solid")
        _backdrop(axes, standard.cropped(sheet), axis)
    picture = BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()


def overview_slices(segmentation: Segmentation) -> list[SlicePlace]:
    """Return three axial slices spread over the contours, from the head down, and the fullest coronal slice."""
    box = segmentation.box if segmentation.box.voxels else segmentation.grid.box
    contoured = segmentation.labelmap(box) > 0
    heights = np.linspace(box.stop[AXIAL] - 1, box.start[AXIAL], 7)[1::2]
    fullest = box.start[CORONAL] + int(contoured.sum(axis=(AXIAL, SAGITTAL)).argmax())
    return [*((AXIAL, round(height)) for height in heights), (CORONAL, fullest)]


def draw_error(standard: Volume, result: Segment, reference: Segment) -> bytes:
    """Return a small PNG of the slice along each axis on which the two differ most. The result is red."""
    box = Box.around([result.box, reference.box])
    ours, theirs = result.mask_in(box), reference.mask_in(box)
    slices = []
    for axis in range(3):
        others = tuple(other for other in range(3) if other != axis)
        wrong, both = (ours ^ theirs).sum(axis=others), ours.any(axis=others) & theirs.any(axis=others)
        # A picture of one contour alone would not show where the other went.
        slices.append((axis, box.start[axis] + int((np.where(both, wrong, -1) if both.any() else wrong).argmax())))
    red = replace(result, structure=replace(result.structure, color=_RED))
    drawn, wanted = (Segmentation(standard.grid, (segment,)) for segment in (red, reference))
    return draw_slices(standard, drawn, slices, reference=wanted, inches=1.6)


def _outline(axes: Axes, segment: Segment, sheet: Box, axis: int, *, color: Color, style: str) -> None:
    plane = np.pad(segment.mask_in(sheet).squeeze(axis), 1)
    if plane.any():
        rows, columns = (np.arange(size) - 1 for size in plane.shape)
        colors = [np.divide(color, 255)]
        line = axes.contour(columns, rows, plane, [0.5], colors=colors, linewidths=1.3, linestyles=style)
        if color == _WHITE:
            # Without a dark rim, it would vanish on bone.
            line.set_path_effects([withStroke(linewidth=2, foreground="black")])


def _backdrop(axes: Axes, sheet: Volume, axis: int) -> None:
    plane = normalise(np.ascontiguousarray(sheet.array.squeeze(axis)))
    height_mm, width_mm = np.delete(sheet.grid.spacing_mm, axis)
    axes.imshow(plane, cmap="gray", clim=_WINDOW, aspect=height_mm / width_mm, interpolation="bilinear")
    rows = (-0.5, plane.shape[0] - 0.5)
    axes.set(xlim=(-0.5, plane.shape[1] - 0.5), ylim=rows[::-1] if axis == AXIAL else rows)
    axes.set_axis_off()
    for letter, x in zip(_LEFT_AND_RIGHT_EDGES[axis], (0.04, 0.96), strict=True):
        backing = {"facecolor": "black", "edgecolor": "none", "pad": 1}
        axes.text(x, 0.5, letter, color="white", size=8, ha="center", transform=axes.transAxes, bbox=backing)
