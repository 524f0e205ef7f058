"""Whole runs with the patient's own inputs, as a user starts them."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

import atlasfusion
from atlasfusion import DerivedVolume, InputError, RunRecord, Segment, Segmentation, Settings, Structure, pipeline
from atlasfusion.cli.main import main
from atlasfusion.core.atlas import Atlas
from atlasfusion.core.patient import PatientInputs
from atlasfusion.core.segmentation import dice
from atlasfusion.core.volume import Volume
from atlasfusion.formats.labels import read_labels
from atlasfusion.formats.volumes import read_volume, to_sitk
from atlasfusion.formats.writing.labels import write_labels
from atlasfusion.formats.writing.volumes import write_volume
from atlasfusion.library.in_memory import LibraryInMemory
from atlasfusion.library.open import open_library
from atlasfusion.phantom.population import make_subject
from dicom_series import write_dicom_series
from small_scans import masks
from stored_otherwise import stored_as

EXAMPLE = Path(__file__).parents[3] / "Resources" / "Protocols" / "phantom-example.toml"
CASE = make_subject(1001, spacing_mm=4, involved_node=True)
GTV = CASE.labels.only(["GTVn"])
III = "LN_Neck_III_L"


def run(*words):
    return main(list(map(str, words)))


def rows_of(path):
    return {row["name"]: row for row in csv.DictReader(Path(path).read_text("utf-8-sig").splitlines())}


@pytest.fixture(scope="module")
def registration(coarse_phantom):
    return atlasfusion.register(to_sitk(CASE.image), coarse_phantom.atlases)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_volume(CASE.image, Path("ct.nrrd"))
    return tmp_path


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(pipeline, "register_all", lambda *_, **__: pytest.fail("The run began."))


def test_one_rtstruct_holds_the_physicians_gtv_and_what_the_protocol_asks_for(coarse_phantom, here):
    write_dicom_series(CASE.image, here / "ct")
    scan = read_volume("ct")
    own = replace(GTV.segments[0], structure=Structure("GTVn 1", 3, (9, 99, 199), "GTV"))
    write_labels(Segmentation(GTV.grid, (own,)), "own.dcm", image=scan)
    words = "--existing", "own.dcm", "--protocol", EXAMPLE, "--absent", "level IV right", "--report"
    assert run("segment", "ct", "--atlases", coarse_phantom.atlases, "-o", "rs.dcm", *words) == 0

    found = read_labels("rs.dcm", image=scan).by_name
    assert {"LN_Neck_IB_L", "LN_Neck_IB_R", "LN_Neck_IV_R"}.isdisjoint(found)
    assert masks(Segmentation(scan.grid, (found["GTVn 1"],))) == masks(Segmentation(scan.grid, (own,)))
    assert found["GTVn 1"].structure.color == (9, 99, 199)
    types = [found[name].structure.roi_type for name in ("GTVn 1", "Level_IB_L", "CTVn_L", "PTVn")]
    assert types == ["GTV", "CTV", "CTV", "PTV"]
    assert found["CTVn_L"].shared_voxels(own) == own.voxels
    assert found["CTVn_R"].voxels == sum(found[f"LN_Neck_{level}_R"].voxels for level in ("IIA", "IIB", "III"))
    assert "absent or not treated: LN_Neck_IV_R" in pydicom.dcmread("rs.dcm").StructureSetDescription
    assert [rows_of("rs.csv")[name]["origin"] for name in (III, "GTVn 1", "PTVn")] == ["atlases", "existing", "derived"]
    assert "CTVn_L" in Path("rs.html").read_text(encoding="utf-8")
    stored = json.loads(Path("rs.json").read_bytes())
    assert json.loads(json.dumps(RunRecord.from_json(stored).to_json())) == stored
    assert (stored["protocol"], stored["absent"]) == ("Phantom neck (example)", ["LN_Neck_IV_R"])


def test_an_existing_structure_replaces_one_that_the_library_has_renamed_but_not_a_merged_one(coarse_phantom, here):
    library = shutil.copytree(coarse_phantom.atlases, here / "library")
    atlasfusion.rename_structure(library, III, "Mitte")
    atlasfusion.rename_structure(library, "LN_Neck_IIA_L", "Oben")
    atlasfusion.rename_structure(library, "LN_Neck_IIB_L", "Oben")
    atlasfusion.register("ct.nrrd", library).save("warped")
    own = CASE.labels.only([III, "LN_Neck_IIA_L"])
    protocol = atlasfusion.Protocol(derived=(DerivedVolume("CTV", ["Mitte"]),))
    found = atlasfusion.fuse(("ct.nrrd", "warped"), existing=own, protocol=protocol).segmentation.by_name
    assert {III, "LN_Neck_IIA_L", "Oben", "Mitte"} - set(found) == {"Mitte"}
    assert dice(found["CTV"], own.by_name[III]) == 1


def test_another_patients_structures_are_refused_even_in_the_same_frame(coarse_phantom, here, no_work, capsys):
    write_dicom_series(CASE.image, here / "ct", FrameOfReferenceUID="1.2.3")
    write_dicom_series(CASE.image, here / "other", FrameOfReferenceUID="1.2.3", PatientID="B7723")
    write_labels(GTV, "own.dcm", image=read_volume("other"))
    assert run("segment", "ct", "--atlases", coarse_phantom.atlases, "-o", "rs.dcm", "--existing", "own.dcm") == 2
    assert "drawn on another scan" in capsys.readouterr().err


def test_a_merge_that_leaves_tumour_outside_says_so_in_the_terminal(coarse_phantom, here, capsys):
    write_volume(Volume(GTV.labelmap().clip(max=1), GTV.grid), Path("GTVn.nii.gz"))
    shutil.copy(coarse_phantom.atlases / "labels.csv", here)
    words = "--existing", "GTVn.nii.gz", "--merge", f"CTVn=LN_Neck_IIA_L,{III}", "-o", "out.seg.nrrd"
    assert run("segment", "ct.nrrd", "--atlases", coarse_phantom.atlases, *words) == 0
    found, printed = read_labels("out.seg.nrrd").by_name, capsys.readouterr().out
    outside = 1 - found["GTVn"].shared_voxels(found["CTVn"]) / GTV.segments[0].voxels
    assert f'{outside:.0%} of "GTVn"' in printed
    assert "Doubt" not in printed
    assert len({segment.structure.value for segment in found.values()}) == 12


def test_corrected_slices_are_kept_and_derived_volumes_follow_them(registration):
    level = CASE.labels.by_name[III]
    drawn = level.mask.copy()
    drawn[np.arange(len(drawn)) % 4 != 1] = False
    mask = Segment.from_mask(level.structure, drawn, level.box).mask_in(GTV.grid.box)
    stored = stored_as(Volume(mask, GTV.grid), (1, 2, 0), (True,) * 3)
    corrections = Segmentation(stored.grid, (Segment.from_mask(Structure("III left", 1), stored.array),))
    protocol = atlasfusion.Protocol(derived=(DerivedVolume("CTV", [III]),))
    before, after = (atlasfusion.fuse(registration, corrections=one, protocol=protocol) for one in (None, corrections))
    found, kept = after.segmentation.by_name, drawn.any(axis=(1, 2))
    assert np.array_equal(found[III].mask_in(level.box)[kept], level.mask[kept])
    assert not np.array_equal(before.segmentation.by_name[III].mask_in(level.box)[kept], level.mask[kept])
    assert np.array_equal(found["CTV"].mask, found[III].mask)
    assert after.run.corrected_slices == {III: kept.sum()}
    assert [one.statistics.voxels for one in after.assessments] == [segment.voxels for segment in found.values()]
    assert masks(after.draft.contours) == masks(before.draft.contours)


def test_an_earlier_scan_is_carried_with_each_volumes_change_and_the_library_fills_the_rest(
    coarse_phantom, here, capsys
):
    Path("earlier").mkdir()
    grid = replace(GTV.grid, affine=np.diag([1.05, 1.05, 1, 1]) @ GTV.grid.affine)
    write_volume(Volume(CASE.image.array, grid), Path("earlier/image.nrrd"))
    write_labels(Segmentation(grid, CASE.labels.only([III, "GTVn"]).segments), "earlier/labels.seg.nrrd", image=None)
    assert run("segment", "ct.nrrd", "--prior", "earlier", "-o", "alone.seg.nrrd") == 0
    assert "Change" in capsys.readouterr().out
    alone = rows_of("alone.csv")
    assert list(alone) == [III, "GTVn"]
    assert float(alone[III]["volume_change"]) == pytest.approx(1 / 1.05**2 - 1, abs=0.04)
    assert json.loads(Path("alone.json").read_bytes())["registration"] == "none"

    both = atlasfusion.segment("ct.nrrd", coarse_phantom.atlases, prior="earlier")
    assert [one.origin for one in both.assessments] == ["atlases"] * 9 + ["prior"] * 2
    assert masks(both.segmentation.only(alone)) == masks(read_labels("alone.seg.nrrd"))
    assert both.segmentation.by_name["GTVn"].structure.roi_type == "GTV"


def test_the_librarys_outline_becomes_the_scans_own_and_changes_no_other_contour():
    plain = [make_subject(seed, spacing_mm=4) for seed in range(3)]

    def with_outline(atlas):
        mask = atlas.image.array > -400
        mask[-8:] = False
        segments = (Segment.from_mask(Structure("External", 99), mask), *atlas.labels.segments)
        return Atlas(atlas.name, atlas.image, Segmentation(atlas.labels.grid, segments))

    without, result = (pipeline.segment(CASE.image, LibraryInMemory(one)) for one in (plain, map(with_outline, plain)))
    outline, tissue = result.segmentation.by_name["External"].mask_in(GTV.grid.box), CASE.image.array > -400
    assert outline[tissue].mean() > 0.99
    assert outline[-8:][tissue[-8:]].mean() > 0.98
    assert masks(result.segmentation.only(without.segmentation.by_name)) == masks(without.segmentation)
    assert "External" not in result.run.smoothness
    alone = pipeline.segment(CASE.image, LibraryInMemory(map(with_outline, plain)), Settings(structures=["External"]))
    assert (masks(alone.segmentation), alone.fits) == (masks(result.segmentation.only(["External"])), ())


def test_a_structure_that_only_serves_a_rule_is_not_exported(registration, tmp_path):
    protocol = atlasfusion.Protocol(
        "", (atlasfusion.ProtocolStructure(III, export=False),), (DerivedVolume("CTV", [III]),)
    )
    result = atlasfusion.fuse(registration, protocol=protocol)
    result.save(tmp_path / "out.seg.nrrd")
    assert list(read_labels(tmp_path / "out.seg.nrrd").by_name) == list(rows_of(tmp_path / "out.csv")) == ["CTV"]
    assert list(result.segmentation.by_name) == [III, "CTV"]
    assert len(result.labelmaps()) == 1


def test_merging_afterwards_skips_what_is_absent_and_is_recorded(registration):
    result = atlasfusion.fuse(registration, absent=["LN_Neck_IV_L"])
    merged = result.merged(["III left", "IV left"], name="CTVn_L")
    assert merged.segmentation.by_name["CTVn_L"].voxels == result.segmentation.by_name[III].voxels
    assert merged.run.derived == (DerivedVolume("CTVn_L", (III, "LN_Neck_IV_L")),)
    with pytest.raises(InputError, match="Nothing is left"):
        result.merged(["IV left"], name="CTVn_L")


def test_the_record_has_the_librarys_fingerprint_and_all_that_was_excluded(coarse_phantom, here):
    library = open_library(coarse_phantom.atlases)
    first, second, *_ = library.names
    words = "--exclude", first, "--no-mirror", "--registration", "affine"
    assert run("register", "ct.nrrd", "--atlases", library.folder, "-o", "warped", *words) == 0
    record = atlasfusion.fuse(("ct.nrrd", "warped"), exclude=[second]).run
    assert (record.library, record.atlases_excluded) == (library.fingerprint(), (first, second))
    assert (record.settings.mirror, record.settings.registration) == (False, "affine")
    with pytest.raises(InputError, match="none was registered"):
        atlasfusion.fuse(("ct.nrrd", "warped"), settings=Settings(mirror=True))


def test_the_corrector_rests_after_an_affine_registration_as_it_does_in_segment():
    released = Path(__file__).parents[1] / "released" / "0.1.0"
    given, affine = (released / "target.nrrd", released / "library"), Settings(registration="affine")
    in_halves = atlasfusion.fuse(atlasfusion.register(*given, settings=affine))
    assert in_halves.run.corrected == ()
    assert masks(in_halves.segmentation) == masks(atlasfusion.segment(*given, settings=affine).segmentation)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--structures", "Livr"), "Livr"),
        (("--merge", f"CTV={III},Livr"), "Livr"),
        (("--merge", f"{III}=LN_Neck_IV_L"), "cannot be called"),
        (("--merge", f"CTV={III}", "--margin", "80"), "from 0 to 50"),
        (("--merge", f"CTV={III}", "--structures", "LN_Neck_IV_L"), "not among the structures"),
        (("--absent", "Livr"), "Livr"),
        (("--method", "mv", "--radius", "5"), "mv has no radius"),
        (("--similarity", "ncc"), "which auto stands for"),
        (("--protocol", "lost.toml"), "does not exist"),
        (("--existing", "lost.seg.nrrd"), "does not exist"),
        (("--report", "case.pdf"), ".html"),
    ],
)
def test_a_mistake_is_refused_before_the_run(coarse_phantom, here, no_work, capsys, words, cause):
    assert run("segment", "ct.nrrd", "--atlases", coarse_phantom.atlases, "-o", "out.nrrd", *words) == 2
    assert cause in capsys.readouterr().err
    assert [file.name for file in here.iterdir()] == ["ct.nrrd"]


@pytest.mark.parametrize(
    "words", [("--existing", "gtv.nrrd"), ("--prior", "earlier"), ("--absent", III), ("--report", "a.html")]
)
def test_what_belongs_to_one_patient_is_refused_for_a_cohort(coarse_phantom, here, no_work, capsys, words):
    assert (
        run("segment", "ct.nrrd", coarse_phantom.target, "--atlases", coarse_phantom.atlases, "-o", "out", *words) == 2
    )
    assert words[0] in capsys.readouterr().err


def test_options_that_the_api_would_ignore_are_refused(registration, coarse_phantom):
    for options in ({"modality": "MR"}, {"settings": Settings(registration="affine")}):
        with pytest.raises(InputError, match="registered"):
            atlasfusion.fuse(registration, **options)
    with pytest.raises(InputError, match="only pairs"):
        atlasfusion.segment(coarse_phantom.target, coarse_phantom.atlases, names={1: "A"})
    with pytest.raises(InputError, match="nothing to contour from"):
        atlasfusion.segment(coarse_phantom.target)


def test_the_stated_modality_overrules_the_scan(coarse_phantom):
    with pytest.raises(InputError, match="It is a CT, and the scan is not"):
        atlasfusion.segment(coarse_phantom.target, coarse_phantom.atlases, modality="mr")


def test_a_merge_of_an_empty_level_is_refused_and_a_protocols_volume_is_flagged(coarse_phantom, here, capsys):
    level = CASE.labels.by_name[III].box
    write_volume(
        CASE.image.cropped(replace(GTV.grid.box, start=(level.start[0] + level.shape[0] // 2, 0, 0))), Path("top.nrrd")
    )
    words = "segment", "top.nrrd", "--atlases", coarse_phantom.atlases, "--method", "lwv", "-o", "out.nrrd"
    assert run(*words, "--merge", f"CTV={III},LN_Neck_IV_L") == 2
    assert '"LN_Neck_IV_L" is empty' in capsys.readouterr().err
    assert run(*words, "--protocol", EXAMPLE) == 0
    assert '"LN_Neck_IV_L" is empty' in rows_of("out.csv")["CTVn_L"]["flags"]


def test_register_replaces_its_own_folder_but_never_one_that_holds_more(registration, coarse_phantom, here, capsys):
    registration.save("warped")
    words = "--atlases", coarse_phantom.atlases, "-o", "warped", "--overwrite", "--registration", "affine"
    assert run("register", "ct.nrrd", *words) == 0
    scan = shutil.move("ct.nrrd", "warped")
    assert run("register", scan, *words) == 2
    assert "not replaced" in capsys.readouterr().err
    assert Path(scan).is_file()


def test_every_public_name_imports_and_is_documented():
    for name in set(atlasfusion.__all__) - {"__version__"}:
        assert not getattr(atlasfusion, name).__doc__.startswith(f"{name}("), name


def test_the_phantoms_library_is_refused_for_a_real_scan(coarse_phantom, shared_data):
    with pytest.raises(InputError, match="generated phantom"):
        atlasfusion.segment(shared_data / "headneck" / "tuning" / "pt_100" / "image.nrrd", coarse_phantom.atlases)


def test_a_known_tumour_is_kept_out_of_an_organ_but_not_out_of_a_level():
    def with_gland(atlas):
        gland = replace(atlas.labels.by_name["LN_Neck_IIA_L"], structure=Structure("Parotid_L", 20))
        return replace(atlas, labels=Segmentation(atlas.labels.grid, (gland, atlas.labels.by_name[III])))

    library, tumour = (
        LibraryInMemory(with_gland(make_subject(seed, spacing_mm=4)) for seed in range(3)),
        GTV.segments[0],
    )
    known = pipeline.register(CASE.image, library, inputs=PatientInputs(GTV))
    assert [one.voxels for one in known.registered.tumours] == [tumour.voxels]
    found, unknown = (pipeline.fuse(known, inputs=one).segmentation.by_name for one in (None, PatientInputs()))
    assert found["Parotid_L"].shared_voxels(tumour) == 0 < unknown["Parotid_L"].shared_voxels(tumour)
    assert found[III].shared_voxels(tumour) > 0


def test_a_registration_starts_from_a_given_transform_and_hands_its_own_back():
    turn = sitk.Euler3DTransform((0, 0, 0), np.pi, 0, 0)
    affine = np.diag([1, -1, -1, 1]) @ GTV.grid.affine
    level = CASE.labels.only([III])
    labels = to_sitk(Volume(level.labelmap(), replace(GTV.grid, affine=affine)))
    given = to_sitk(CASE.image), [(to_sitk(Volume(CASE.image.array, replace(GTV.grid, affine=affine))), labels)]
    upside_down = atlasfusion.register(*given, settings=Settings(mirror=False), initial_transforms={"atlas_1": turn})
    warped = sitk.Resample(labels, given[0], upside_down.transform("atlas_1"), sitk.sitkNearestNeighbor)
    assert dice(Segment.from_mask(level.structures[0], sitk.GetArrayFromImage(warped)), level.segments[0]) > 0.97

    with pytest.raises(InputError, match='no atlas called "atlas_2"'):
        atlasfusion.register(*given, initial_transforms={"atlas_2": turn})
    with pytest.raises(InputError, match='no transform for "atlas_2"'):
        upside_down.transform("atlas_2")
    with pytest.raises(InputError, match="Only what `register` returns"):
        replace(upside_down, sources={}).transform("atlas_1")


def test_a_carried_target_volume_is_kept_and_is_flagged_if_todays_tumour_lies_outside():
    nodal = Segmentation(GTV.grid, (replace(CASE.labels.by_name[III], structure=Structure("CTVn", 1)),))
    inputs = PatientInputs(existing=GTV, prior=Atlas("earlier scan", CASE.image, nodal))
    protocol = atlasfusion.Protocol(derived=(DerivedVolume("CTVn", tumours=["GTVn"]),))
    result = pipeline.segment(CASE.image, None, inputs=inputs, protocol=protocol)
    assert [(one.name, one.origin) for one in result.assessments] == [("CTVn", "prior"), ("GTVn", "existing")]
    assert result.assessments[0].flags[0].kind == "tumour_outside"
    assert "its rule was not applied" in result.notes[-1]
