import gzip
import shutil

import numpy as np
import pytest

from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.formats.dicom import structure_set
from atlasfusion.formats.writing.labels import write_labels
from atlasfusion.formats.writing.volumes import write_volume
from atlasfusion.library import write
from atlasfusion.library.add import DuplicateError, add_atlas, add_files, create_library
from atlasfusion.library.check import check_library
from atlasfusion.library.coverage import coverage, open_questions
from atlasfusion.library.edit import store_aliases
from atlasfusion.library.open import open_library
from atlasfusion.naming.matching import Alias
from dicom_series import write_dicom_series
from small_scans import AXIS_ALIGNED, awkward_labels, blocks, edit, masks, scan, square, write_contours


@pytest.fixture
def library(tmp_path):
    return tmp_path / "library"


def export(root, number, *names, **attributes):
    """A patient whose RTSTRUCT lies apart from the slices."""
    attributes = {"PatientName": "Quixote^Alonso", "PatientID": f"77441{number}", **attributes}
    files = write_dicom_series(scan(seed=number), root / f"Quixote {number}", **attributes)
    rois = [(n, name, [square(1, 2 * n, 2 * n + 2)]) for n, name in enumerate(names, 1)]
    write_contours(root / f"RS{number}.dcm", rois, files[0])
    return files


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_tree_of_exports_is_paired_by_uid_and_stored_without_identifiers(tmp_path, library):
    export(tmp_path / "in", 1, "LeftParotid", "PTV70", "BODY", "Quixote's scar", "Tongue")
    export(tmp_path / "in", 2, "Cord", "Lt Parotid")
    write_dicom_series(scan(seed=9), tmp_path / "in" / "not contoured")
    outcome = add_files(library, [tmp_path / "in"])
    assert not outcome.problems
    assert outcome.added[0].notes == (
        "Left out (targets and planning aids): PTV70.",
        "Left out (named after the patient): Quixote's scar.",
    )
    opened = open_library(library)
    assert coverage(opened) == {"atlas_001": ("LeftParotid", "BODY", "Tongue"), "atlas_002": ("LeftParotid", "Cord")}
    assert np.array_equal(opened.load("atlas_002").image.array, scan(seed=2).array)
    for path, data in contents(library).items():
        header, _, voxels = (data or b"").partition(b"\n\n")
        stored = str(path.relative_to(library)).encode() + header + gzip.decompress(voxels)
        assert not any(secret in stored for secret in (b"Quixote", b"77441", b"19700101", b"20200101", b"1.2.826"))


def test_aliases_given_with_the_patients_keep_rename_and_drop(tmp_path, library):
    export(tmp_path / "in", 1, "CTV_2", "PG li", "Tongue")
    aliases = [Alias("CTV_2", "LN_Neck_II_L"), Alias("pg li", "Parotid_L"), Alias("Tongue", "")]
    add_files(library, [tmp_path / "in" / "RS1.dcm"], aliases=aliases)
    assert coverage(open_library(library)) == {"atlas_001": ("LN_Neck_II_L", "Parotid_L")}


def test_a_patient_added_twice_is_noticed(tmp_path, library):
    export(tmp_path / "in", 1, "Cord")
    export(tmp_path / "in", 2, "Cord", PatientID="774411")
    assert add_files(library, [tmp_path / "in"]).added[1].notes == ("It has the same patient ID as atlas_001.",)
    (library / "atlas_002" / write.DIGEST_FILE).unlink()
    before = contents(library)
    again = add_files(library, [tmp_path / "in"])
    assert not again.added and [message[-10:] for message in again.duplicates] == ["atlas_001.", "atlas_002."]
    with pytest.raises(DuplicateError):
        add_atlas(library, Volume(scan(seed=1).array.astype(np.float32), AXIS_ALIGNED), blocks("Other"))
    assert contents(library) == before


def test_one_bad_export_does_not_stop_the_others(tmp_path, library):
    root = tmp_path / "in"
    export(root, 1, "Cord")
    export(root, 2, "Cord")[-1].write_bytes(b"")
    write_contours(root / "second.dcm", [(1, "Cord", [square(1, 2, 5)])], export(root, 3, "Cord")[0])
    write_contours(root / "stray.dcm", [(1, "Cord", [square(1, 2, 5)])])
    export(root, 4, "PTV")
    outcome = add_files(library, [root])
    assert [added.source for added in outcome.added] == [str(root / "RS1.dcm")]
    causes = ("cut short", "beside its slices is damaged", "belongs to no series", "same scan", "no structure to add")
    assert all(cause in problem for cause, problem in zip(causes, outcome.problems, strict=True))


@pytest.mark.parametrize("exists", [False, True])
def test_a_full_disk_leaves_the_library_as_it_was(tmp_path, library, monkeypatch, exists):
    def fail(*_):
        raise OSError("No space left on device")

    if exists:
        add_atlas(library, scan(), blocks("A"))
    before = contents(tmp_path)
    monkeypatch.setattr(write, "write_seg_nrrd", fail)
    with pytest.raises(OSError, match="No space"):
        add_atlas(library, scan(seed=1), blocks("B"))
    assert contents(tmp_path) == before


def test_overlapping_segments_and_their_values_are_kept(library):
    create_library(library)
    store_aliases(library, [Alias("Shell", "Shell")])
    assert add_atlas(library, scan(), awkward_labels(), name="first").name == "first"
    labels = open_library(library).load("first").labels
    assert labels.structures == awkward_labels().structures
    assert masks(labels) == masks(awkward_labels())


def test_ambiguous_names_are_asked_about_and_answered_for_one_atlas(library):
    add_atlas(library, scan(), blocks("LeftParotid", "Cord", "Spinal cord"))
    added = add_atlas(library, scan(seed=1), blocks("Parotid"))
    add_atlas(library, scan(seed=2), blocks("Parotid"))
    assert added.structures == () and added.questions[0].choices == ("LeftParotid", "Parotid_R", "Parotid")
    assert len(open_questions(open_library(library))) == 4
    store_aliases(library, [Alias("Parotid", "LeftParotid", "atlas_002"), Alias("Spinal cord", "Cord", "atlas_001")])
    store_aliases(library, [Alias("Parotid", "Parotid_R", "atlas_002")])
    opened = open_library(library)
    assert [(question.atlas, question.name) for question in open_questions(opened)] == [("atlas_003", "Parotid")]
    assert masks(opened.load("atlas_001").labels)["Cord"] == masks(blocks("", " ", "Cord"))["Cord"]
    assert coverage(opened)["atlas_002"] == ("Parotid_R",)
    with pytest.raises(InputError, match='no atlas called "x"'):
        store_aliases(library, [Alias("Parotid", "Parotid_R", "x")])


def test_answers_about_a_removed_atlas_do_not_pass_to_the_next_patient(library):
    add_atlas(library, scan(), blocks("Parotid"))
    store_aliases(library, [Alias("Parotid", "Parotid_L", "atlas_001")])
    shutil.rmtree(library / "atlas_001")
    added = add_atlas(library, scan(seed=1), blocks("Parotid"))
    assert (added.name, added.structures) == ("atlas_002", ())


def test_a_plain_labelmap_is_named_by_its_own_table_and_never_by_the_librarys(tmp_path, library):
    add_atlas(library, scan(), blocks("Brainstem", "Cord"))
    write_volume(scan(seed=1), tmp_path / "ct.nii.gz")
    write_labels(blocks("Cord", "unnamed"), tmp_path / "seg.nii.gz", image=None)
    (tmp_path / "names.txt").write_text("1 SpinalCord 0 0 0 255\n")
    files = {"paths": [tmp_path / "ct.nii.gz"], "labels": tmp_path / "seg.nii.gz"}
    assert "--table" in add_files(library, **files).problems[0]
    (added,) = add_files(library, **files, table=tmp_path / "names.txt").added
    assert (added.structures, added.notes) == (("Cord",), ("Left out (not in the label table): 2.",))


def test_a_library_with_a_slicer_table_keeps_it_and_gains_a_csv(library):
    library.mkdir()
    (library / "labels.ctbl").write_text("7 Cord 1 2 3 255\n")
    add_atlas(library, scan(), blocks("Spinal cord", "Tongue"))
    assert [(one.value, one.name) for one in open_library(library).structures] == [(7, "Cord"), (2, "Tongue")]
    assert (library / "labels.ctbl").exists()


@pytest.mark.parametrize(("name", "message"), [("../x", "cannot name"), ("FIRST", "already has")])
def test_names_that_cannot_be_a_new_folder_are_refused(library, name, message):
    add_atlas(library, scan(), blocks("A"), name="first")
    with pytest.raises(InputError, match=message):
        add_atlas(library, scan(seed=1), blocks("A"), name=name)


def test_mistaken_requests_are_refused(tmp_path, library):
    slices = export(tmp_path / "in", 1, "Cord")
    assert "names the patient" in add_files(library, [tmp_path / "in"], name="quixote").problems[0]
    export(tmp_path / "in", 2, "Cord")
    for folder, paths, options, message in (
        (library, [tmp_path / "in"], {"name": "a"}, "for one patient"),
        (library, [slices[0]], {}, "neither a folder nor an RTSTRUCT"),
        (library, [slices[0].parent], {}, "1 DICOM series but no RTSTRUCT"),
        (library, [tmp_path / "absent"], {}, "does not exist"),
        (slices[0].parent, [tmp_path / "in"], {}, "is not a library"),
    ):
        with pytest.raises(InputError, match=message):
            add_files(folder, paths, **options)
    with pytest.raises(InputError, match="blank"):
        add_atlas(library, Volume(np.zeros(AXIS_ALIGNED.shape), AXIS_ALIGNED), blocks("A"))
    assert not library.exists()


def test_the_library_remembers_who_is_one_patient_and_each_scans_modality(tmp_path, library):
    for number, patient in enumerate(("0007001112", "8001112", "7001112")):
        export(tmp_path / str(number), number, *("Cord", "Lips", "Brain")[: number + 1], PatientID=patient)
        (added,) = add_files(library, [tmp_path / str(number)]).added
    assert added.notes == ("It has the same patient ID as atlas_001.",)
    assert not any(b"001112" in (data or b"") for data in contents(library).values())
    add_files(tmp_path / "copy", [library])
    opened = open_library(tmp_path / "copy")
    first, second, third = map(opened.patient_of, opened.names)
    assert first == third != second
    assert opened.load("atlas_001").image.modality == "CT"
    assert [one.atlas for one in check_library(opened) if one.kind == "same patient"] == ["atlas_003"]


def test_of_several_structure_sets_on_one_scan_the_approved_one_is_added(tmp_path, library):
    files = export(tmp_path / "in", 1, "Cord")
    edit(
        write_contours(tmp_path / "in" / "RS2.dcm", [(1, "Larynx", [square(1, 2, 5)])], files[0]),
        ApprovalStatus="APPROVED",
    )
    assert [added.structures for added in add_files(library, [tmp_path / "in"]).added] == [("Larynx",)]


def test_a_number_from_the_scene_does_not_join_named_structures(library):
    add_atlas(library, scan(), blocks("Cord"))
    with pytest.raises(InputError, match="a number but no name"):
        add_atlas(library, scan(seed=1), blocks("1"))


def test_a_converted_copy_among_exports_changes_nothing(tmp_path, library):
    for number in (1, 2):
        export(tmp_path / "in", number, "Cord")
    write_volume(scan(seed=5), tmp_path / "in" / "ct.nii.gz")
    outcome = add_files(library, [tmp_path / "in"])
    assert len(outcome.added) == 2 and not outcome.problems


def test_listing_a_large_library_of_exports_parses_each_structure_set_once(tmp_path, monkeypatch):
    for number in range(20):
        export(tmp_path / f"pt_{number}", number, "Cord")
    parse, parsed = structure_set.parse_structure_set, []
    monkeypatch.setattr(structure_set, "parse_structure_set", lambda path: parsed.append(path) or parse(path))
    assert len(coverage(open_library(tmp_path))) == len(parsed) == 20
