"""Statistics, doubt and flags for each structure of a fusion."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from atlasfusion.core.atlas import Registered
from atlasfusion.core.segmentation import Segment, Segmentation
from atlasfusion.core.volume import Volume
from atlasfusion.core.votes import Evidence
from atlasfusion.measure.statistics import as_triple, measure_segment
from atlasfusion.review.assessment import Assessment
from atlasfusion.review.doubt import doubt_of, most_doubtful_voxel
from atlasfusion.review.failure_edges import lie_off_edges
from atlasfusion.review.flags import flags_of, smoothing_change
from atlasfusion.review.quality import quality_features
from atlasfusion.review.symmetry import asymmetries
from atlasfusion.runtime.threads import map_threads


def assess(
    segmentation: Segmentation, image: Volume, registered: Registered, evidence: Mapping[str, Evidence]
) -> tuple[Assessment, ...]:
    """Assess each segment of a fusion on the canonical grid. `image` is the target as given, in any axis order."""
    grid = segmentation.grid
    canonical = image.reoriented(grid)
    axial = np.abs(grid.index_map(image.grid)[:3, 0]).argmax()
    unlike = asymmetries(segmentation, registered, evidence)
    off_edges = lie_off_edges(segmentation, registered)
    drawn = defaultdict(list)
    for atlas in registered.atlases:
        for own in atlas.labels.segments:
            drawn[own.name].append((atlas, own))

    def assess_one(segment: Segment) -> Assessment:
        votes, measured = evidence[segment.name], measure_segment(segment, canonical)
        features = quality_features(
            segment, drawn[segment.name], registered, votes, asymmetry=unlike.get(segment.name, ""), off_edges=off_edges
        )
        voxel = most_doubtful_voxel(segment, votes, grid)
        point = None if voxel is None else as_triple(grid.to_mm(voxel))
        return Assessment(
            name=segment.name,
            value=segment.structure.value,
            statistics=measured,
            agreement=float(votes.probability.over(segment.box)[segment.mask].mean()) if measured.voxels else None,
            doubt=doubt_of(features, votes.voters),
            doubtful_point_mm=point,
            doubtful_slice=None if point is None else round(image.grid.to_index(point)[axial]),
            voters=votes.voters,
            smoothing_change=smoothing_change(measured, votes),
            flags=tuple(flags_of(measured, segment.box, grid, votes, features)),
        )

    return tuple(map_threads(assess_one, segmentation.segments))
