"""The frames of an enhanced image or a DICOM segmentation, which functional groups describe."""

from dataclasses import dataclass

from pydicom import Dataset

from atlasfusion.formats.dicom.attributes import items_of, number_of, numbers_of, text_of

# The attributes that place a slice in the patient, and the functional group in which a frame has each.
PLACE = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
}


@dataclass(frozen=True, eq=False)
class Frame:
    """Where frame `number`, counted from 1, lies: in the terms of a classic slice's attributes."""

    number: int
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    pixel_spacing: tuple[float, ...]
    functional_groups: list[Dataset]

    def group(self, *keywords: str) -> Dataset:
        """Return the frame's own functional group, or else the shared one; empty if there is neither."""
        return _group(self.functional_groups, *keywords)

    @property
    def thickness_mm(self) -> float:
        return abs(number_of(self.group("PixelMeasuresSequence"), "SliceThickness") or 0)


def has_frames(dataset: Dataset) -> bool:
    """Return whether functional groups describe the image. A slice that was split off one may have kept them."""
    is_slice = (number_of(dataset, "NumberOfFrames") or 1) == 1 and text_of(dataset, "ImagePositionPatient")
    return not is_slice and bool(dataset.get("PerFrameFunctionalGroupsSequence"))


def are_placed(dataset: Dataset) -> bool:
    """Return whether the frames have a position in the patient. Those of a microscope slide, for one, have none."""
    groups = _functional_groups(dataset)[:1]
    return bool(groups) and all(_group(groups[0], group) for group in PLACE.values())


def frames_of(dataset: Dataset) -> list[Frame]:
    """Return the frames; raise ValueError if one has no place."""
    all_groups = _functional_groups(dataset)
    if len(all_groups) != (number_of(dataset, "NumberOfFrames") or 1):
        raise ValueError("it describes another number of frames than it holds")
    frames = []
    for number, groups in enumerate(all_groups, 1):
        position, orientation, spacing = (
            tuple(numbers_of(_group(groups, group), keyword).tolist()) for keyword, group in PLACE.items()
        )
        if (len(position), len(orientation), len(spacing)) != (3, 6, 2):
            raise ValueError(f"frame {number} has no usable position")
        frames.append(Frame(number, position, orientation, spacing, groups))
    return frames


def _functional_groups(dataset: Dataset) -> list[list[Dataset]]:
    shared = items_of(dataset, "SharedFunctionalGroupsSequence")
    return [[own, *shared] for own in items_of(dataset, "PerFrameFunctionalGroupsSequence")]


def _group(groups: list[Dataset], *keywords: str) -> Dataset:
    return next((item for group in groups for item in items_of(group, *keywords)), Dataset())
