"""The service on an inbox, one pass at a time, as after a restart."""

import errno
import json
import shutil
import threading
import time
from pathlib import Path

import pytest
from pydicom import dcmread

import atlasfusion
from atlasfusion import pipeline
from atlasfusion.cli.main import main
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.formats.labels import read_labels
from atlasfusion.runtime.locks import locked
from atlasfusion.service import scheduling, serving
from atlasfusion.service.arrivals import Arrivals
from atlasfusion.service.outbox import Outbox
from atlasfusion.service.serving import Tally, serve
from checkout import ROOT
from dicom_network import wait_for
from dicom_series import write_dicom_series
from small_scans import edit, masks

pytestmark = pytest.mark.usefixtures("in_process")
NOTHING = Tally(0, 0, 0, 0, 0)


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


@pytest.fixture
def outbox(tmp_path):
    return tmp_path / "outbox"


@pytest.fixture
def once(atlases, inbox, outbox):
    return lambda **options: serve(atlases, inbox, outbox, **{"once": True, "quiet_seconds": 0, **options})


def visible(folder):
    return sorted(file.name for file in folder.iterdir() if not file.name.startswith("."))


def only_result(outbox):
    (file,) = outbox.glob("*.dcm")
    return dcmread(file)


def slices_of(rtstruct):
    series = rtstruct.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0].RTReferencedSeriesSequence[0]
    return {image.ReferencedSOPInstanceUID for image in series.ContourImageSequence}


def uids(files):
    return {dcmread(file).SOPInstanceUID for file in files}


def test_a_series_gets_the_unapproved_contours_that_segment_gives_it_once(once, neck, atlases, inbox, outbox):
    files = write_dicom_series(neck, inbox)
    before = [file.read_bytes() for file in files]
    assert once(late_seconds=0) == Tally(1, 0, 0, 0, 0)
    assert [name.partition("_v")[2] for name in visible(outbox)] == ["1.csv", "1.dcm", "1.json"]
    assert only_result(outbox).ApprovalStatus == "UNAPPROVED"
    expected = atlasfusion.segment(inbox, atlases).segmentation
    assert masks(read_labels(only_result(outbox).filename, image=inbox)) == masks(expected)
    for name in visible(outbox):
        (outbox / name).unlink()
    assert once(late_seconds=0) == NOTHING
    assert visible(outbox) == []
    assert [file.read_bytes() for file in sorted(inbox.iterdir())] == before


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_a_flat_folder_is_sorted_by_patient_and_no_name_is_shown(once, neck, inbox, outbox, caplog):
    folder, same_uid = inbox / "Garcia Jose", {"SeriesInstanceUID": "1.2.3", "PatientID": "ANON0077"}
    garcia = write_dicom_series(neck, folder, PatientName="Garcia^Jose", **same_uid)
    meier = write_dicom_series(neck, folder, PatientName="Meier^Uta", SeriesNumber=2, **same_uid)
    others = {"PatientName": "Garcia^Jose", "SeriesDescription": "Garcia"}
    write_dicom_series(neck, folder, SeriesNumber=3, slices=[0], ImageType=["LOCALIZER"], **others)
    write_dicom_series(neck, folder, SeriesNumber=4, Modality="MR", **others)
    write_dicom_series(neck, folder, SeriesNumber=5, SeriesInstanceUID="Garcia", **others)[9].unlink()
    write_dicom_series(neck, folder, SeriesNumber=6, StudyInstanceUID="", **others)
    (folder / "Garcia.txt").write_text("A letter")
    (folder / "Garcia.dcm").touch()
    assert once() == Tally(contoured=2, passed_over=1, incomplete=1, failed=1, unsent=0)
    results = {str(one.PatientName): slices_of(one) for one in map(dcmread, outbox.glob("*.dcm"))}
    assert results == {"Garcia^Jose": uids(garcia), "Meier^Uta": uids(meier)}
    notices = "".join(file.read_text() for file in outbox.glob("NOT_CONTOURED_*.txt"))
    assert "has no StudyInstanceUID" in notices
    assert "Slices are missing" in notices
    logged = [record.getMessage() for record in caplog.records if record.name.startswith("atlasfusion")]
    names = [str(file.relative_to(outbox)) for file in outbox.rglob("*")]
    records = [file.read_text() for file in outbox.rglob("*.json")]
    assert len(logged) == 5
    assert not [text for text in logged + names + records if "Garcia" in text or "Meier" in text or "ANON" in text]
    assert once() == NOTHING


def test_late_slices_redo_the_series_and_replace_its_result(once, neck, inbox, outbox, tmp_path):
    files = write_dicom_series(neck, tmp_path / "scanner")
    for file in files[:-4] + files[-2:]:
        shutil.copy(file, inbox)
    assert once().incomplete == 1
    assert visible(outbox)[0].startswith("NOT_CONTOURED_")
    for file in files[-2:]:
        (inbox / file.name).unlink()
    assert once().contoured == 1
    shutil.copytree(tmp_path / "scanner", inbox, dirs_exist_ok=True)
    assert once().contoured == 1
    assert [name.partition("_v")[2] for name in visible(outbox)] == ["2.csv", "2.dcm", "2.json"]
    assert slices_of(only_result(outbox)) == uids(files)
    assert "in place of version 1" in only_result(outbox).StructureSetDescription


def test_the_same_series_again_or_part_of_it_is_not_redone_but_a_changed_slice_is(once, neck, inbox, outbox):
    files = write_dicom_series(neck, inbox / "a")
    assert once().contoured == 1
    edited = Path(only_result(outbox).filename)
    edit(edited, ApprovalStatus="APPROVED")
    shutil.copytree(inbox / "a", inbox / "b")
    assert once() == Tally(0, 1, 0, 0, 0)
    (inbox / "b").rename(inbox / ".b")
    files[-1].rename(inbox / ".last")
    assert once() == Tally(0, 1, 0, 0, 0)
    (inbox / ".last").rename(files[-1])
    edit(files[5], PixelData=dcmread(files[6]).PixelData)
    assert once().contoured == 1
    assert dcmread(edited).ApprovalStatus == "APPROVED"


def test_late_slices_are_not_contoured_without_the_earlier_ones(once, neck, inbox, outbox, tmp_path):
    files, half = write_dicom_series(neck, tmp_path / "scanner"), neck.grid.shape[0] * 2 // 3
    copies = [shutil.copy(file, inbox) for file in files[:half]]
    assert once().contoured == 1
    for file in copies:
        Path(file).unlink()
    for file in files[half:]:
        shutil.copy(file, inbox)
    assert once(late_seconds=0).incomplete == 1
    assert "the earlier ones are gone" in next(outbox.glob("*.txt")).read_text()


def test_another_scan_under_a_known_uid_is_never_taken_for_a_repeat(once, neck, inbox):
    files = write_dicom_series(neck, inbox, SeriesInstanceUID="1.2.3")
    assert once().contoured == 1
    for file in files:
        file.unlink()
    write_dicom_series(neck, inbox, SeriesInstanceUID="1.2.3", slices=range(20))
    assert once().incomplete == 1


def test_a_file_without_a_header_yet_holds_back_only_the_series_whose_folder_it_is_in(once, neck, inbox):
    for folder in (inbox, inbox / "patient"):
        write_dicom_series(neck, folder)[-1].write_bytes(b"")
    assert once() == Tally(contoured=1, passed_over=0, incomplete=1, failed=0, unsent=0)


def test_an_inbox_that_drops_out_is_reported(inbox):
    with pytest.raises(InputError, match="is gone"):
        Arrivals(inbox / "share", inbox / ".received").look()


def test_a_series_that_is_not_numbered_from_one_waits_for_its_first_slices(once, neck, inbox, outbox, monkeypatch):
    write_dicom_series(neck, inbox)[0].unlink()
    assert once(late_seconds=600).incomplete == 1
    assert once(late_seconds=600) == NOTHING
    later = time.time() + 601
    monkeypatch.setattr(time, "time", lambda: later)
    assert once(late_seconds=600).contoured == 1
    assert "the first ones may be missing" in only_result(outbox).StructureSetDescription
    assert not list(outbox.glob("*.txt"))


def test_each_series_has_its_own_quiet_period_whatever_its_files_dates(neck, inbox, monkeypatch):
    clock = [0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    write_dicom_series(neck, inbox, slices=[0])
    (growing,) = write_dicom_series(neck, inbox, slices=[0], SeriesNumber=2)
    data, arrivals = growing.read_bytes(), Arrivals(inbox, inbox / ".received")
    for clock[0], size in ((0, -200), (20, -100), (35, -100)):
        if growing.stat().st_size != len(data) + size:
            growing.write_bytes(data[:size])
        arrivals.look()
    assert [arrivals.quiet_seconds(one) for one in arrivals.series.values()] == [35, 15]


def test_no_run_starts_early_in_the_quiet_period(once, neck, inbox, in_process, monkeypatch):
    write_dicom_series(neck, inbox)
    stop, looks, look = threading.Event(), [], Arrivals.look
    monkeypatch.setattr(stop, "wait", lambda seconds: len(looks) > 3 and stop.set())
    monkeypatch.setattr(Arrivals, "look", lambda self: looks.append(look(self)))
    assert once(quiet_seconds=3600, stop=stop) == NOTHING
    assert in_process == []


def test_a_result_is_held_until_the_quiet_period_is_over(once, neck, inbox, outbox, in_process, monkeypatch):
    files, stop, clock, ahead = write_dicom_series(neck, inbox), threading.Event(), [0], []
    late = files[-1].read_bytes()
    files[-1].unlink()

    def ten_seconds_pass(_):
        clock[0] += 10
        ahead.append((clock[0], len(in_process), visible(outbox)))
        if clock[0] == 50:
            files[-1].write_bytes(late)

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(stop, "wait", ten_seconds_pass)
    assert once(quiet_seconds=60, stop=stop).contoured == 1
    assert {(40, 1), (80, 1), (90, 2), (110, 2)} <= {(seconds, runs) for seconds, runs, out in ahead if not out}
    assert slices_of(only_result(outbox)) == uids(files)


def test_a_slice_that_comes_during_the_run_drops_its_result(once, neck, inbox, outbox, monkeypatch):
    files, segment = write_dicom_series(neck, inbox), pipeline.segment
    late = files[-1].read_bytes()
    files[-1].unlink()

    def with_a_late_slice(*arguments, **options):
        if not files[-1].exists():
            files[-1].write_bytes(late)
        return segment(*arguments, **options)

    monkeypatch.setattr(pipeline, "segment", with_a_late_slice)
    assert once().contoured == 1
    assert slices_of(only_result(outbox)) == uids(files)


def test_a_series_that_exhausts_memory_is_given_up_and_stops_nobody(once, neck, inbox, outbox, monkeypatch):
    huge = write_dicom_series(neck, inbox)
    write_dicom_series(neck, inbox, SeriesNumber=2)
    segment, order = pipeline.segment, []

    def failing(scan, *arguments, **options):
        order.append("huge" if huge[0] in scan.volume.dicom_files else "usual")
        if order[-1] == "huge":
            raise MemoryError
        return segment(scan, *arguments, **options)

    monkeypatch.setattr(pipeline, "segment", failing)
    assert once().contoured == 1
    assert order == ["huge", "usual", "huge", "huge"]
    assert "ran out of memory" in next(outbox.glob("*.txt")).read_text()
    assert once() == NOTHING


def test_a_series_that_keeps_killing_the_service_is_given_up(once, neck, inbox, outbox, monkeypatch, tmp_path):
    write_dicom_series(neck, inbox)

    def kill(*_, **__):
        shutil.copytree(outbox, tmp_path / "as it was left")
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "segment", kill)
    for _ in range(scheduling.MOST_STARTS):
        with pytest.raises(KeyboardInterrupt):
            once()
        shutil.rmtree(outbox)
        (tmp_path / "as it was left").rename(outbox)
    assert once().failed == 1


@pytest.mark.parametrize("step", ["_conclude", "_move_out"])
def test_a_kill_on_either_side_of_the_ledger_gives_one_result(once, neck, inbox, outbox, monkeypatch, in_process, step):
    write_dicom_series(neck, inbox)

    def kill(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Outbox if step == "_move_out" else scheduling.Scheduler, step, kill)
        once()
    assert visible(outbox) == []
    once()
    assert [name.partition("_v")[2] for name in visible(outbox)] == ["1.csv", "1.dcm", "1.json"]
    assert len(in_process) == (1 if step == "_move_out" else 2)


def test_a_library_that_drops_out_costs_no_patient(neck, atlases, inbox, outbox, tmp_path, caplog):
    library, stop = shutil.copytree(atlases, tmp_path / "library"), threading.Event()
    options = {"quiet_seconds": 0.2, "stop": stop}
    service = threading.Thread(target=serve, args=(library, inbox, outbox), kwargs=options)
    service.start()
    try:
        wait_for(lambda: "Watching" in caplog.text)
        library.rename(tmp_path / "away")
        write_dicom_series(neck, tmp_path / "scanner")
        (tmp_path / "scanner").rename(inbox / "patient")
        wait_for(lambda: "The library can no longer be opened" in caplog.text)
        assert visible(outbox) == []
        (tmp_path / "away").rename(library)
        wait_for(lambda: list(outbox.glob("*.dcm")))
    finally:
        stop.set()
        service.join()


def test_a_full_disk_is_not_held_against_the_patient(once, neck, inbox, monkeypatch):
    write_dicom_series(neck, inbox)

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="is full"):
        patch.setattr(pipeline, "segment", full)
        patch.setattr(scheduling, "_ROOM_FOR_A_RESULT_BYTES", 10**18)
        once()
    assert once().contoured == 1


def test_the_command_follows_a_protocol_and_reports_failures(neck, atlases, inbox, outbox, capsys):
    write_dicom_series(neck, inbox)
    words = ["serve", "--atlases", atlases, "--inbox", inbox, "--outbox", outbox, "--once", "--quiet", "0"]
    words = [*map(str, words), "--protocol", str(ROOT / "Resources/Protocols/phantom-example.toml")]
    assert main(words) == 0
    assert "Level_IB_L" in [roi.ROIName for roi in only_result(outbox).StructureSetROISequence]
    write_dicom_series(Volume(0 * neck.array, neck.grid), inbox, SeriesNumber=2)
    assert main(words) == 1
    assert capsys.readouterr().out.endswith("0 contoured, 0 passed over, 0 incomplete, 1 failed.\n")


def test_the_first_ledger_is_read_and_a_later_one_refused(once, neck, inbox, outbox):
    write_dicom_series(neck, inbox, slices=[0])
    once()
    (file,) = (outbox / ".service/series").iterdir()
    entry = json.loads(file.read_text())["entry"]
    assert list(entry) == ["signature", "state", "time", "retry_at", "starts", "crashes", "result"]
    file.write_text(json.dumps({"version": 1, "entry": entry}))
    assert once() == NOTHING
    file.write_text(json.dumps({"version": 2}))
    with pytest.raises(InputError, match="newer MultiAtlasFusion"):
        once()


@pytest.mark.parametrize("folder", ["outbox/.service", "inbox/.received"])
def test_a_second_service_is_refused(once, tmp_path, folder):
    (tmp_path / folder).mkdir(parents=True)
    with locked(tmp_path / folder / ".lock"), pytest.raises(InputError, match="Another service is using"):
        once()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quiet_seconds": -1}, "times in seconds"),
        ({"late_seconds": float("nan")}, "times in seconds"),
        ({"listen": 0}, "Leave out --once or --listen"),
        ({"allow": ["CT1"]}, "Add --listen"),
        ({"send": "127.0.0.1:104"}, "not a DICOM destination"),
        ({"settings": atlasfusion.Settings(structures=("Liver",))}, "Liver"),
    ],
)
def test_a_mistake_in_the_options_is_named_at_the_start(once, outbox, options, message):
    with pytest.raises(InputError, match=message):
        once(**options)
    assert not outbox.exists()


def test_folders_that_cannot_serve_are_refused(atlases, inbox, outbox):
    for folders, message in (
        ((inbox / "typo", outbox), "is not a folder"),
        ((atlases.parent, outbox), "library lies in the inbox"),
        ((inbox, atlases / "results"), "lies in the library"),
    ):
        with pytest.raises(InputError, match=message):
            serving.serve(atlases, *folders, once=True)
