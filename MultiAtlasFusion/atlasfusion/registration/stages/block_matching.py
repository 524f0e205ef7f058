"""The discrete step: each block of voxels tries every shift, and neighbouring blocks are coupled."""

from dataclasses import dataclass

import numpy as np

from atlasfusion.core.box import Index, as_index
from atlasfusion.kernels.filters import block_mean, gaussian
from atlasfusion.kernels.intrinsics import count_bits
from atlasfusion.kernels.jit import kernel

# In bits for each squared voxel: how strongly a block is coupled to the smoothed field, round by round.
_COUPLINGS = (0.01, 0.03, 0.1, 0.3, 1.0)
_SMOOTHING_BLOCKS = 0.8
# For one voxel in so many, the weights of z, y and x that spread the chosen ones evenly.
_SCATTER = {2: (1, 1, 1), 4: (1, 2, 3), 8: (1, 3, 6)}


@dataclass(frozen=True)
class Search:
    """Blocks are `block` voxels wide, move by up to `reach` voxels, and are judged by one voxel in `every`."""

    block: int
    reach: int
    every: int

    def samples(self) -> np.ndarray:
        """Return the places in a block that are compared, spread evenly, `(n, 3)`."""
        places = np.argwhere(np.ones((self.block,) * 3))
        return places[places @ _SCATTER[self.every] % self.every == 0]


def match_blocks(
    fixed: np.ndarray, moving: np.ndarray, valid: np.ndarray, search: Search
) -> tuple[np.ndarray, np.ndarray]:
    """Return each block's shift `(3, ...)` in voxels between two descriptor arrays, and its share of valid voxels."""
    weight = block_mean(valid, as_index(search.block))
    costs = shift_costs(fixed, moving, search)
    costs *= weight
    _smooth_costs(costs)
    shifts = np.zeros((3, *weight.shape), np.float32)
    for coupling in _COUPLINGS:
        best = _cheapest(costs.reshape(len(costs), -1), shifts.reshape(3, -1), search.reach, np.float32(coupling))
        shifts = np.stack([gaussian(along.reshape(weight.shape), _SMOOTHING_BLOCKS) for along in best])
    return shifts, weight


def shift_costs(fixed: np.ndarray, moving: np.ndarray, search: Search) -> np.ndarray:
    """Return the mean Hamming distance of each block at each shift, `(shifts, ...)`. Edge voxels repeat."""
    block, reach, samples = search.block, search.reach, search.samples()
    blocks = -(-np.array(fixed.shape) // block)
    rim = -(-reach // block)
    shifts = np.argwhere(np.ones((2 * reach + 1,) * 3)) - reach
    # Split by place within the block, a shift is one offset for all blocks, so that they vectorise.
    over, place = np.divmod(shifts[:, None] + samples, block)
    # The extra slices are for the kernel, which reads up to 15 blocks too far so as to fill whole vectors.
    padded = blocks + 2 * rim + (2, 0, 0)
    strides = np.array([padded[1] * padded[2], padded[2], 1])
    starts = (place @ (block * block, block, 1)) * padded.prod() + (over + rim) @ strides
    own = (samples @ (block * block, block, 1)) * padded.prod() + rim * strides.sum()

    costs = np.empty((len(shifts), *blocks), np.float32)
    split = (_split(descriptors, block, rim, as_index(padded)) for descriptors in (fixed, moving))
    _hamming(*split, own, starts, strides, costs)
    return costs


@kernel
def _split(descriptors: np.ndarray, block: int, rim: int, blocks: Index) -> np.ndarray:
    """Return, flat, an array of `blocks` for each place within a block. It begins `rim` blocks early; edges repeat."""
    depth, height, width = descriptors.shape
    result = np.empty((block, block, block, *blocks), np.uint64)
    for z in range(blocks[0] * block):
        for y in range(blocks[1] * block):
            row = descriptors[min(max(z - rim * block, 0), depth - 1), min(max(y - rim * block, 0), height - 1)]
            rows = result[z % block, y % block, :, z // block, y // block]
            for place in range(block):
                for x in range(blocks[2]):
                    rows[place, x] = row[np.uint64(min(max((x - rim) * block + place, 0), width - 1))]
    return result.ravel()


@kernel
def _hamming(
    fixed: np.ndarray, moving: np.ndarray, own: np.ndarray, starts: np.ndarray, strides: np.ndarray, costs: np.ndarray
) -> None:
    shifts, depth, height, width = costs.shape
    total = np.empty((height * strides[1] + 15) // 16 * 16, np.uint64)
    weight = np.float32(1 / own.size)
    for z in range(depth):
        for shift in range(shifts):
            for i in range(total.size):
                total[i] = 0
            for place in range(own.size):
                here = np.uint64(own[place] + z * strides[0])
                there = np.uint64(starts[shift, place] + z * strides[0])
                for i in range(total.size):
                    total[i] += count_bits(fixed[here + np.uint64(i)] ^ moving[there + np.uint64(i)])
            for y in range(height):
                for x in range(width):
                    costs[shift, z, y, x] = weight * np.float32(np.int32(total[np.uint64(y * strides[1] + x)]))


@kernel
def _smooth_costs(costs: np.ndarray) -> None:
    """Filter each shift's costs in place by (1, 2, 1) / 4 along each axis, with no cost beyond the edges."""
    shifts, depth, height, width = costs.shape
    size = depth * height * width
    rows = costs.reshape(shifts, size)
    area = height * width
    padded = np.zeros(size + 2 * area, np.float32)
    has_before, has_after = np.empty((3, size), np.float32), np.empty((3, size), np.float32)
    steps, lengths = (area, width, 1), (depth, height, width)
    for axis in range(3):
        for i in range(size):
            place = i // steps[axis] % lengths[axis]
            has_before[axis, i], has_after[axis, i] = 0.25 * (place > 0), 0.25 * (place < lengths[axis] - 1)
    for shift in range(shifts):
        row, middle = rows[shift], padded[area:]
        for axis in range(3):
            before, after = padded[area - steps[axis] :], padded[area + steps[axis] :]
            for i in range(size):
                middle[i] = row[i]
            for i in range(size):
                row[i] = np.float32(0.5) * middle[i] + has_before[axis, i] * before[i] + has_after[axis, i] * after[i]


@kernel
def _cheapest(costs: np.ndarray, towards: np.ndarray, reach: int, coupling: np.float32) -> np.ndarray:
    """Return for each block the shift s with the least `cost(s) + coupling * |s - towards|^2`."""
    size, span = costs.shape[1], 2 * reach + 1
    least, chosen = np.full(size, np.inf, np.float32), np.zeros(size, np.int32)
    for shift in range(costs.shape[0]):
        z, y = np.float32(shift // (span * span) - reach), np.float32(shift // span % span - reach)
        x, code = np.float32(shift % span - reach), np.int32(shift)
        for i in range(size):
            dz, dy, dx = z - towards[0, i], y - towards[1, i], x - towards[2, i]
            energy = costs[shift, i] + coupling * (dz * dz + dy * dy + dx * dx)
            chosen[i] = code if energy < least[i] else chosen[i]
            least[i] = min(energy, least[i])
    best = np.empty((3, size), np.float32)
    for i in range(size):
        best[0, i] = chosen[i] // (span * span) - reach
        best[1, i] = chosen[i] // span % span - reach
        best[2, i] = chosen[i] % span - reach
    return best
