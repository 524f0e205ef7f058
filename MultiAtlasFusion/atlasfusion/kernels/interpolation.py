"""Linear interpolation of an image at positions that are themselves interpolated between control points.

`points` is `(3, ...)`: for each block of `block` voxels, the fractional index in the image of the block's centre.
"""

from collections.abc import Callable

import numpy as np

from atlasfusion.core.box import Index
from atlasfusion.core.grid import Grid
from atlasfusion.core.volume import Volume
from atlasfusion.kernels.intrinsics import prefetch
from atlasfusion.kernels.jit import inlined, kernel

# A label's odds against background are given in steps of one over this.
ODDS_STEPS = 200
# Grids whose axes part by less than this, in voxels a voxel, are parallel.
_PARALLEL = 1e-7
# Voxels interpolated at once, so that their corners stay in the fastest cache.
_RUN = 1024


def sample(image: np.ndarray, points: np.ndarray, shape: Index, block: Index) -> tuple[np.ndarray, np.ndarray]:
    """Return `image` at the positions of an array of `shape`, as float32, and whether each lies within the image.

    Beyond the image, its outermost voxels repeat.
    """
    image = np.ascontiguousarray(image, np.int16 if image.dtype == np.int16 else np.float32)
    return _sample(_flat(image), image.shape, np.ascontiguousarray(points, np.float32), shape, block)


def sample_labels(
    labels: np.ndarray, points: np.ndarray, shape: Index, block: Index, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Interpolate each of the labels 1 to `count` of a uint16 array linearly.

    Returns:
        The label with the largest weight w at each position, or 0 if none has any; its odds against background,
        `w / (w + w_background)`, in `ODDS_STEPS`; and each label's summed weight.
    """
    return _sample_labels(_flat(labels), labels.shape, np.ascontiguousarray(points, np.float32), shape, block, count)


def affine_points(matrix: np.ndarray, shape: Index) -> np.ndarray:
    """Return a 4 x 4 matrix applied to every index of an array of `shape`, as `(3, *shape)` float32."""
    k, j, i = (np.outer(matrix[:3, axis], np.arange(size)) for axis, size in enumerate(shape))
    planes = (j[:, :, None] + i[:, None, :]).astype(np.float32)
    return (k + matrix[:3, 3:]).astype(np.float32)[:, :, None, None] + planes[:, None]


def resample(volume: Volume, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return a volume's values on another grid, and where it has any."""
    return resampler(volume.grid, grid)(volume.array)


def resampler(source: Grid, grid: Grid) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Return the function that does as `resample` for any array on `source`."""
    mapping = grid.index_map(source)
    scales = mapping.diagonal()[:3]
    if np.abs(mapping[:3, :3] - np.diag(scales)).max() < _PARALLEL:
        z, y, x = (mapping[axis, 3] + scales[axis] * np.arange(size) for axis, size in enumerate(grid.shape))
        return lambda array: _sample_axes(np.ascontiguousarray(array, np.float32), z, y, x)
    # Two control points an axis describe an affine map exactly.
    points = affine_points(grid.coarsened(grid.shape).index_map(source), (2, 2, 2))
    return lambda array: sample(array, points, grid.shape, grid.shape)


def _flat(image: np.ndarray) -> np.ndarray:
    """Return the voxels in a row. Kernels read two at a time, so an image that is one voxel wide gets a spare."""
    flat = image.ravel() if image.shape[2] > 1 else np.append(image, image[-1, -1])
    flat.flags.writeable = False  # numba would compile a kernel again for an array that is read-only, so all are.
    return flat


@inlined
def _between(voxel: int, block: int, points: int) -> tuple[int, int, np.float32]:
    """Return the two control points nearest a voxel, and its share of the way between them (beyond, at the ends)."""
    position = (voxel - (block - 1) / 2) / block
    lower = max(min(int(position), points - 2), 0)
    return lower, min(lower + 1, points - 1), np.float32(position - lower)


@inlined
def _mix(first: np.float32, second: np.float32, share: np.float32) -> np.float32:
    return np.float32(first) + share * (np.float32(second) - np.float32(first))


@kernel
def _neighbours(positions: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the voxels either side of each position on an axis, its share of the way, and whether it is within."""
    count = positions.size
    lower, upper = np.empty(count, np.uint64), np.empty(count, np.uint64)
    share, within = np.empty(count, np.float32), np.empty(count, np.bool_)
    for i in range(count):
        position = min(max(positions[i], 0), size - 1)
        lower[i], upper[i] = int(position), min(int(position) + 1, size - 1)
        share[i], within[i] = position - int(position), abs(position - positions[i]) <= 0.5
    return lower, upper, share, within


@kernel
def _sample_axes(image: np.ndarray, z: np.ndarray, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate one axis at a time, at every combination of the positions z, y and x."""
    z0, z1, share_z, within_z = _neighbours(z, image.shape[0])
    y0, y1, share_y, within_y = _neighbours(y, image.shape[1])
    x0, x1, share_x, within_x = _neighbours(x, image.shape[2])
    values, inside = np.empty((z.size, y.size, x.size), np.float32), np.empty((z.size, y.size, x.size), np.bool_)
    row, rows = np.empty(image.shape[2], np.float32), np.empty((image.shape[1], x.size), np.float32)
    for k in range(z.size):
        for source in range(min(y0[0], y0[-1]), max(y1[0], y1[-1]) + np.uint64(1)):
            for i in range(row.size):
                row[i] = _mix(image[z0[k], source, i], image[z1[k], source, i], share_z[k])
            for i in range(x.size):
                rows[source, i] = _mix(row[x0[i]], row[x1[i]], share_x[i])
        for j in range(y.size):
            for i in range(x.size):
                values[k, j, i] = _mix(rows[y0[j], i], rows[y1[j], i], share_y[j])
            for i in range(x.size):
                inside[k, j, i] = within_z[k] & within_y[j] & within_x[i]
    return values, inside


@kernel
def _widen(plane: np.ndarray, points: np.ndarray, k: int, shape: Index, block: Index) -> None:
    """Interpolate slice `k` of the control points to every voxel of a slice, `(3, area)`."""
    _, height, width = shape
    rows = np.empty((points.shape[2], width), np.float32)
    lower, upper, share = np.empty(width, np.uint64), np.empty(width, np.uint64), np.empty(width, np.float32)
    for x in range(width):
        lower[x], upper[x], share[x] = _between(x, block[2], points.shape[3])
    for axis in range(3):
        for j in range(len(rows)):
            row = points[axis, k, j]
            for x in range(width):
                rows[j, x] = _mix(row[lower[x]], row[upper[x]], share[x])
        for y in range(height):
            y0, y1, share_y = _between(y, block[1], len(rows))
            first = np.uint64(y * width)
            for x in range(np.uint64(width)):
                plane[axis, first + x] = _mix(rows[y0, x], rows[y1, x], share_y)


@kernel
def _planes_at(
    z: int, planes: np.ndarray, held: np.ndarray, points: np.ndarray, shape: Index, block: Index
) -> tuple[np.ndarray, np.ndarray, np.float32]:
    """Return the widened slices either side of slice z, and its share of the way. `planes` keeps the two `held`."""
    z0, z1, share = _between(z, block[0], points.shape[1])
    for k in (z0, z1):
        if held[k % 2] != k:
            _widen(planes[k % 2], points, k, shape, block)
            held[k % 2] = k
    return planes[z0 % 2], planes[z1 % 2], share


@kernel
def _locate(
    corner: np.ndarray,
    fractions: np.ndarray,
    inside: np.ndarray,
    between: tuple[np.ndarray, np.ndarray, np.float32],
    first: int,
    sizes: Index,
) -> None:
    """For a run of voxels, find the flat index of the first of the 8 image voxels around each, and how far beyond."""
    below, above, share = between
    strides, zero = (sizes[1] * sizes[2], sizes[2], 1), np.float32(0)
    for i in range(inside.size):
        corner[i], inside[i] = 0, True
    for axis in range(3):
        near, far, fraction = below[axis, first:], above[axis, first:], fractions[axis]
        last, last_corner, stride = np.float32(sizes[axis] - 1), np.float32(max(sizes[axis] - 2, 0)), strides[axis]
        for i in range(inside.size):
            wanted = _mix(near[i], far[i], share)
            position = wanted if wanted > zero else zero
            position = position if position < last else last
            inside[i] &= abs(position - wanted) <= np.float32(0.5)
            lower = np.int32(position if position < last_corner else last_corner)
            corner[i] += np.uint32(lower * np.int32(stride))
            fraction[i] = position - np.float32(lower)


@inlined
def _next_voxels(sizes: Index) -> tuple[np.uint64, np.uint64, np.uint64]:
    """Return the flat step to the next voxel along each axis; 0 along z or y if there is only one."""
    return (
        np.uint64(sizes[1] * sizes[2] * (sizes[0] > 1)),
        np.uint64(sizes[2] * (sizes[1] > 1)),
        np.uint64(1),
    )


@kernel
def _sample(
    flat: np.ndarray, sizes: Index, points: np.ndarray, shape: Index, block: Index
) -> tuple[np.ndarray, np.ndarray]:
    """Work in steps that vectorise. Only fetching the corners cannot, so it is a loop of its own."""
    depth, area = shape[0], shape[1] * shape[2]
    values, inside = np.empty((depth, area), np.float32), np.empty((depth, area), np.bool_)
    planes, held = np.empty((2, 3, area), np.float32), np.full(2, -1)
    corner, fractions = np.empty(_RUN, np.uint32), np.empty((3, _RUN), np.float32)
    # The four pairs of corners that lie side by side in the image.
    a, b = np.empty(2 * _RUN, flat.dtype), np.empty(2 * _RUN, flat.dtype)
    c, d = np.empty(2 * _RUN, flat.dtype), np.empty(2 * _RUN, flat.dtype)
    next_z, next_y, next_x = _next_voxels(sizes)
    in_z, in_y, in_x = fractions[0], fractions[1], fractions[2]
    for z in range(depth):
        between = _planes_at(z, planes, held, points, shape, block)
        for first in range(0, area, _RUN):
            run = values[z, first : first + _RUN]
            _locate(corner, fractions, inside[z, first : first + _RUN], between, first, sizes)
            for i in range(run.size):
                near = np.uint64(corner[i])
                far = near + next_z
                prefetch(flat, far + next_z)  # Without this, half of the time goes to waiting for memory.
                a[2 * i], a[2 * i + 1] = flat[near], flat[near + next_x]
                b[2 * i], b[2 * i + 1] = flat[near + next_y], flat[near + next_y + next_x]
                c[2 * i], c[2 * i + 1] = flat[far], flat[far + next_x]
                d[2 * i], d[2 * i + 1] = flat[far + next_y], flat[far + next_y + next_x]
            for i in range(run.size):
                run[i] = _mix(
                    _mix(_mix(a[2 * i], a[2 * i + 1], in_x[i]), _mix(b[2 * i], b[2 * i + 1], in_x[i]), in_y[i]),
                    _mix(_mix(c[2 * i], c[2 * i + 1], in_x[i]), _mix(d[2 * i], d[2 * i + 1], in_x[i]), in_y[i]),
                    in_z[i],
                )
    return values.reshape(shape), inside.reshape(shape)


@kernel
def _sample_labels(
    flat: np.ndarray, sizes: Index, points: np.ndarray, shape: Index, block: Index, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Most positions lie among eight voxels of one label, and need no weights. The lower label wins a tie."""
    depth, area = shape[0], shape[1] * shape[2]
    best, odds, mass = np.zeros((depth, area), np.uint16), np.zeros((depth, area), np.uint8), np.zeros(count + 1)
    planes, held = np.empty((2, 3, area), np.float32), np.full(2, -1)
    corner, fractions, inside = np.empty(area, np.uint32), np.empty((3, area), np.float32), np.empty(area, np.bool_)
    next_z, next_y, next_x = _next_voxels(sizes)
    whole, weights, one = np.zeros(count + 1, np.int64), np.zeros(count + 1, np.float32), np.float32(1)
    for z in range(depth):
        _locate(corner, fractions, inside, _planes_at(z, planes, held, points, shape, block), 0, sizes)
        for i in range(area):
            near = np.uint64(corner[i])
            far, label = near + next_z, flat[near]
            prefetch(flat, far + next_z)
            below = label, flat[near + next_x], flat[near + next_y], flat[near + next_y + next_x]
            around = below + (flat[far], flat[far + next_x], flat[far + next_y], flat[far + next_y + next_x])  # noqa: RUF005
            unlike = (label ^ around[1]) | (label ^ around[2]) | (label ^ around[3]) | (label ^ around[4])
            if not (unlike | (label ^ around[5]) | (label ^ around[6]) | (label ^ around[7])):
                if label and inside[i]:
                    best[z, i], odds[z, i] = label, ODDS_STEPS
                    whole[label] += 1
                continue
            if not inside[i]:
                continue
            in_z, in_y, in_x = fractions[0, i], fractions[1, i], fractions[2, i]
            for n in range(8):
                weight = (in_z if n & 4 else one - in_z) * (in_y if n & 2 else one - in_y)
                weights[around[n]] += weight * (in_x if n & 1 else one - in_x)
            most, background = np.float32(0), weights[0]
            for other in around:
                if other and (weights[other] > most or (0 < weights[other] == most and other < best[z, i])):
                    most, best[z, i] = weights[other], other
                mass[other] += weights[other]
                weights[other] = 0
            odds[z, i] = ODDS_STEPS * most / (most + background) + 1e-3
    return best.reshape(shape), odds.reshape(shape), mass + whole
