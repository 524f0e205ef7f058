"""What a run starts from. The panel's own inputs, and those of each result, are saved with the scene."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

import slicer

from atlasfusion.core.volume import Volume
from atlasfusion.settings import Settings
from MultiAtlasFusionLib.Scene.Identity import headerOf
from MultiAtlasFusionLib.Scene.Nodes import setReference
from MultiAtlasFusionLib.Scene.Stored import parseStored, storedText
from MultiAtlasFusionLib.Scene.Volumes import originalOf, readVolume

INPUTS_ATTRIBUTE = "MultiAtlasFusion.Inputs"
PATIENT_ATTRIBUTE = "MultiAtlasFusion.Patient"
EXISTING_ROLE = "MultiAtlasFusionExisting"
_PRIOR_ROLES = "MultiAtlasFusionPriorImage", "MultiAtlasFusionPriorLabels"
TARGET_ROLE = "MultiAtlasFusionTarget"
# A role for each node: in a list of references, removing one node would shift the rest into the wrong pairs.
_PAIR_ROLES = "MultiAtlasFusionAtlasImage{}", "MultiAtlasFusionAtlasLabels{}"

Pair = tuple[slicer.vtkMRMLScalarVolumeNode, slicer.vtkMRMLNode]


@dataclass(frozen=True)
class Inputs:
    """The atlases are the `library`, or with `fromScene` the `pairs` of a scan and its segmentation or labelmap.

    All but `target` serve the next patient too. What does not is in the target's own `PatientChoices`.
    """

    target: slicer.vtkMRMLScalarVolumeNode | None = None
    library: Path | None = None
    fromScene: bool = False
    pairs: tuple[Pair, ...] = ()
    settings: Settings = field(default_factory=Settings)
    exclude: tuple[str, ...] = ()
    protocol: Path | None = None

    @property
    def patient(self) -> PatientChoices:
        return PatientChoices() if self.target is None else PatientChoices.of(self.target)

    @property
    def hasAtlases(self) -> bool:
        return bool(self.pairs if self.fromScene else self.library)

    @property
    def asUsed(self) -> Inputs:
        """These inputs without the atlases that a run does not use."""
        if self.patient.prior is not None and self.patient.priorOnly:
            return replace(self, library=None, pairs=(), exclude=())
        return replace(self, library=None) if self.fromScene else replace(self, pairs=())

    @property
    def nodes(self) -> list[slicer.vtkMRMLNode]:
        return [self.target, *(node for pair in self.pairs for node in pair if self.fromScene), *self.patient.nodes]

    @classmethod
    def of(cls, node: slicer.vtkMRMLNode) -> Inputs | None:
        """Return the inputs saved in a node. A pair that has lost a node is dropped."""
        if not (text := node.GetAttribute(INPUTS_ATTRIBUTE)):
            return None
        data = parseStored(text)
        pairs = ([node.GetNodeReference(role.format(n)) for role in _PAIR_ROLES] for n in range(data["pairs"]))
        return cls(
            node.GetNodeReference(TARGET_ROLE),
            None if data["library"] is None else Path(data["library"]),
            data["fromScene"],
            tuple((image, labels) for image, labels in pairs if image is not None and labels is not None),
            Settings.from_json(data["settings"]),
            tuple(data["exclude"]),
            Path(data["protocol"]) if data.get("protocol") else None,
        )

    def saveIn(self, node: slicer.vtkMRMLNode) -> None:
        data = {
            "library": None if self.library is None else str(self.library),
            "fromScene": self.fromScene,
            "pairs": len(self.pairs),
            "settings": self.settings.to_json(),
            "exclude": self.exclude,
            "protocol": None if self.protocol is None else str(self.protocol),
        }
        with slicer.util.NodeModify(node):
            setReference(node, TARGET_ROLE, self.target)
            for n, pair in enumerate(self.pairs):
                for role, member in zip(_PAIR_ROLES, pair, strict=True):
                    setReference(node, role.format(n), member)
            node.SetAttribute(INPUTS_ATTRIBUTE, storedText(data))


@dataclass(frozen=True)
class PatientChoices:
    """One patient's own inputs. They are stored in the scan's node, so they cannot pass to another patient.

    Attributes:
        existing: A segmentation of this scan whose structures, such as a GTV, pass to the result unchanged.
        prior: An earlier scan of the patient, and its contours.
        priorOnly: Whether to leave out the atlases, and contour only what the earlier scan has.
        absent: The structures that are not to be contoured.
        modality: "CT" or "MR", to overrule what the file and the voxels suggest.
    """

    existing: slicer.vtkMRMLNode | None = None
    prior: Pair | None = None
    priorOnly: bool = False
    absent: tuple[str, ...] = ()
    modality: str | None = None

    @property
    def nodes(self) -> list[slicer.vtkMRMLNode]:
        return [node for node in (self.existing, *(self.prior or ())) if node is not None]

    @classmethod
    def of(cls, scan: slicer.vtkMRMLScalarVolumeNode) -> PatientChoices:
        scan = originalOf(scan)
        if not (text := scan.GetAttribute(PATIENT_ATTRIBUTE)):
            return cls()
        data = parseStored(text)
        image, labels = map(scan.GetNodeReference, _PRIOR_ROLES)
        prior = None if image is None or labels is None else (image, labels)
        return cls(
            scan.GetNodeReference(EXISTING_ROLE), prior, data["priorOnly"], tuple(data["absent"]), data["modality"]
        )

    def saveIn(self, scan: slicer.vtkMRMLScalarVolumeNode) -> None:
        scan = originalOf(scan)
        with slicer.util.NodeModify(scan):
            setReference(scan, EXISTING_ROLE, self.existing)
            for role, member in zip(_PRIOR_ROLES, self.prior or (None, None), strict=True):
                setReference(scan, role, member)
            data = {"priorOnly": self.priorOnly, "absent": self.absent, "modality": self.modality}
            scan.SetAttribute(PATIENT_ATTRIBUTE, storedText(data))


def scanOf(node: slicer.vtkMRMLScalarVolumeNode) -> Volume:
    """Return a scan's voxels, not copied, with the modality that the user or else its DICOM files state."""
    return replace(readVolume(node), modality=modalityOf(node))


def modalityOf(node: slicer.vtkMRMLScalarVolumeNode) -> str | None:
    return PatientChoices.of(node).modality or headerOf(node).modality or None
