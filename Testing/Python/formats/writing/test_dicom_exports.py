import shutil
import subprocess
from dataclasses import replace
from datetime import datetime

import highdicom
import numpy as np
import pytest
from pydicom import dcmread
from pydicom.uid import EnhancedCTImageStorage

from atlasfusion.core.grid import Grid
from atlasfusion.core.segmentation import Segment, Segmentation, Structure
from atlasfusion.errors import InputError
from atlasfusion.formats.labels import read_labels
from atlasfusion.formats.volumes import read_volume
from atlasfusion.formats.writing import outlines, rtstruct
from atlasfusion.formats.writing.labels import DICOM_ENDINGS, write_labels
from atlasfusion.formats.writing.provenance import Provenance
from dicom_series import write_dicom_series
from small_scans import AXIS_ALIGNED, GRIDS, awkward_labels, block, blocks, item, masks, scan

# pydicom warns of the odd values that these tests set on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def export(tmp_path):
    def export(labels, ending=".dcm", slices=None, header=None, **options):
        if not (tmp_path / "ct").exists():
            write_dicom_series(scan(labels.grid), tmp_path / "ct", slices=slices, **header or {})
        image = read_volume(tmp_path / "ct")
        return write_labels(labels, tmp_path / f"out{ending}", image=image, overwrite=True, **options)[0]

    return export


def findings(path):
    if shutil.which("dciodvfy") is None:
        pytest.skip("dciodvfy is not installed")
    return subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr.splitlines()


def read_by_highdicom(path, slices):
    uids = [dcmread(file).SOPInstanceUID for file in sorted(slices.iterdir())]
    return highdicom.seg.segread(path).get_pixels_by_source_instance(uids, assert_missing_frames_are_empty=True)


# The last has frames that do not end on a whole byte.
@pytest.mark.parametrize("grid", [*GRIDS.values(), Grid.axis_aligned((8, 21, 25), (2, 1, 1))], ids=[*GRIDS, "odd"])
def test_a_dicom_seg_is_valid_and_highdicom_finds_each_voxel_on_its_slice(export, tmp_path, grid):
    labels = Segmentation(grid, (*awkward_labels().segments, Segment.empty(Structure("Larynx", 9))))
    path = export(labels, ".seg.dcm")
    expected = np.stack([segment.mask_in(grid.box) for segment in labels.segments], axis=-1)
    assert np.array_equal(read_by_highdicom(path, tmp_path / "ct"), expected)
    assert findings(path) == ["Segmentation"]


def test_highdicom_places_a_dicom_seg_in_the_patient(export):
    labels = blocks("A", grid=GRIDS["oblique"])
    volume = highdicom.seg.segread(export(labels, ".seg.dcm")).get_volume(combine_segments=True)
    found_mm = volume.map_indices_to_reference(np.argwhere(volume.array))
    found = np.rint(labels.grid.to_index(found_mm).round(3)).tolist()
    assert sorted(found) == np.argwhere(labels.segments[0].mask_in(labels.grid.box)).tolist()
    assert labels.grid.to_index(found_mm) == pytest.approx(np.array(found), abs=1e-3)


def test_a_dicom_seg_names_colours_and_codes_its_segments(export):
    labels = blocks("Left parotid", "LN_Neck_III_R", "GTVp", "Mystery")
    red = replace(labels.segments[0], structure=Structure("Left parotid", 1, (255, 0, 0)))
    dataset = dcmread(export(replace(labels, segments=(red, *labels.segments[1:])), ".seg.dcm"))
    assert [segment.SegmentLabel for segment in dataset.SegmentSequence] == list(labels.by_name)
    kinds = [segment.SegmentedPropertyTypeCodeSequence[0] for segment in dataset.SegmentSequence]
    assert [kind.CodeValue for kind in kinds] == ["45289007", "245322001", "228791009", "85756007"]
    assert [kind.SegmentedPropertyTypeModifierCodeSequence[0].CodeMeaning for kind in kinds[:2]] == ["Left", "Right"]
    color = highdicom.color.CIELabColor.from_dicom_value(dataset.SegmentSequence[0].RecommendedDisplayCIELabValue)
    assert color.to_rgb(clip=True) == pytest.approx((255, 0, 0), abs=1)
    assert dataset.SegmentsOverlap == "NO"


def test_a_dicom_seg_of_a_series_with_gaps_has_frames_on_its_real_slices_only(export):
    grid = Grid.axis_aligned((11, 20, 24))
    labels = Segmentation(grid, (block("A", 1, (3, 11), (3, 7), (3, 7), grid=grid),))
    frames = dcmread(export(labels, ".seg.dcm", slices=[0, 2, 4, 8, 10])).PerFrameFunctionalGroupsSequence
    assert [frame.PlanePositionSequence[0].ImagePositionPatient[2] for frame in frames] == [4, 8, 10]


def test_a_dicom_seg_with_no_voxel_is_refused(export):
    with pytest.raises(InputError, match="every structure is empty"):
        export(Segmentation(AXIS_ALIGNED, (Segment.empty(Structure("A", 1)),)), ".seg.dcm")


@pytest.mark.parametrize("ending", DICOM_ENDINGS)
def test_the_scans_attributes_are_copied_as_they_were(export, ending):
    header = {"PatientName": "王^小东", "PatientSex": "male", "PatientBirthDate": "Anonymized", "StudyID": "a\\b"}
    path = export(blocks("Œsophage"), ending, header=header | {"StudyDescription": "Head\\Neck"})
    for value in ("Head\\Neck", "Œsophage", *header.values()):
        assert value.encode() in path.read_bytes()
    assert dcmread(path).PatientName == "王^小东"


def test_an_export_says_who_made_each_structure_and_which_version_it_is(export):
    time = datetime(2025, 1, 31, 14, 25, 7)
    labels, how = blocks("A", "B", "C"), ["AUTOMATIC", "SEMIAUTOMATIC", "MANUAL"]
    provenance = Provenance("Absent: Parotid_L.", edited=("B",), drawn=("C",), version=3, time=time)
    paths = [export(labels, ending, provenance=provenance) for ending in DICOM_ENDINGS]
    structure_set, segmentation = map(dcmread, paths)
    assert [roi.ROIGenerationAlgorithm for roi in structure_set.StructureSetROISequence] == how
    assert [segment.SegmentAlgorithmType for segment in segmentation.SegmentSequence] == how
    assert (structure_set.StructureSetLabel, structure_set.StructureSetTime) == ("AF v3 0131-1425", "142507")
    assert structure_set.StructureSetDescription.endswith("Absent: Parotid_L.")
    assert segmentation.ContentDescription == "Absent: Parotid_L."
    for dataset in (structure_set, segmentation):
        assert (dataset.InstanceNumber, dataset.SeriesDescription) == (3, "MultiAtlasFusion edited contours, version 3")
    assert dcmread(export(labels, provenance=Provenance(time=time))).StructureSetLabel == "AF 250131-142507"


@pytest.mark.parametrize(("ending", "kind"), [(".dcm", "RTStructureSet"), (".seg.dcm", "Segmentation")])
def test_long_or_odd_text_leaves_an_export_valid(export, ending, kind):
    provenance = Provenance("Absent:\n a\\b " + "œ" * 2000, version=12345)
    assert findings(export(blocks("Parotid_L"), ending, provenance=provenance)) == [kind]


def test_an_rois_type_is_the_stated_one_or_else_follows_its_name(export):
    labels = blocks("CTVn_L", "ptv 70", "GTVp", "Level IIb left", "BODY", "Parotid_L", "Anything", "Boost")
    stated = replace(labels.segments[-1], structure=Structure("Boost", 8, roi_type="PTV"))
    dataset = dcmread(export(replace(labels, segments=(*labels.segments[:-1], stated))))
    kinds = [roi.RTROIInterpretedType for roi in dataset.RTROIObservationsSequence]
    assert kinds == ["CTV", "PTV", "GTV", "CTV", "EXTERNAL", "ORGAN", "ORGAN", "PTV"]


def test_an_export_that_reads_back_differently_is_not_kept(export, tmp_path, monkeypatch):
    outline = outlines.outline
    monkeypatch.setattr(outlines, "outline", lambda mask, **options: outline(np.ones_like(mask), **options))
    with pytest.raises(InputError, match='read back, "Shell" differs'):
        export(awkward_labels())
    assert not (tmp_path / "out.dcm").exists()


def test_slice_positions_that_were_rounded_sideways_do_not_move_the_contours(tmp_path):
    for number, file in enumerate(write_dicom_series(scan(), tmp_path / "ct")):
        dataset = dcmread(file)
        dataset.ImagePositionPatient[1] += 0.3 * (number in (2, 3))
        dataset.save_as(file)
    assert write_labels(awkward_labels(), tmp_path / "out.dcm", image=read_volume(tmp_path / "ct"))[0].exists()


def test_numbers_are_written_to_the_micron():
    numbers = np.array([0, -0.0004, -0.25, 1.0006, 10, -100.01, 1234.5])
    text = rtstruct._decimal_strings(numbers).tobytes().replace(b"\0", b"")
    assert text == b"0\\0\\-0.25\\1.001\\10\\-100.01\\1234.5\\"


@pytest.mark.parametrize("pixel_mm", [0.05, 5.4])
def test_noise_is_exported_exactly_on_fine_and_coarse_pixels(export, tmp_path, pixel_mm):
    grid = Grid.axis_aligned(AXIS_ALIGNED.shape, (1, pixel_mm, pixel_mm), (-200.0004, 33.3333, 7))
    noise = Segment.from_mask(Structure("A", 1), np.random.default_rng(0).random(grid.shape) < 0.7)
    labels = Segmentation(grid, (noise,))
    assert masks(read_labels(export(labels), image=tmp_path / "ct")) == masks(labels)


def test_exports_on_an_enhanced_ct_name_each_frame(export, tmp_path):
    files = write_dicom_series(scan(), tmp_path / "ct")
    slices = [dcmread(file) for file in reversed(files)]
    for file in files:
        file.unlink()
    enhanced = slices[0]
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=enhanced.PixelSpacing)],
        PlaneOrientationSequence=[item(ImageOrientationPatient=enhanced.ImageOrientationPatient)],
    )
    places = [[item(ImagePositionPatient=one.ImagePositionPatient)] for one in slices]
    enhanced.SharedFunctionalGroupsSequence = [shared]
    enhanced.PerFrameFunctionalGroupsSequence = [item(PlanePositionSequence=place) for place in places]
    enhanced.SOPClassUID, enhanced.NumberOfFrames = EnhancedCTImageStorage, len(slices)
    enhanced.PixelData = b"".join(one.PixelData for one in slices)
    enhanced.save_as(files[0], enforce_file_format=True)
    labels = Segmentation(AXIS_ALIGNED, (block("A", 1, (1, 3), (3, 7), (3, 7)),))
    contours = dcmread(export(labels)).ROIContourSequence[0].ContourSequence
    frames = dcmread(export(labels, ".seg.dcm")).PerFrameFunctionalGroupsSequence
    assert [contour.ContourImageSequence[0].ReferencedFrameNumber for contour in contours] == [7, 6]
    assert [frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber for frame in frames] == [7, 6]
