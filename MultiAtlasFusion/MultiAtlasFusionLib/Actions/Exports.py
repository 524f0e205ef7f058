"""A result written to files, as it is now."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from slicer.i18n import tr as _

from atlasfusion.core.atlas import Atlas
from atlasfusion.core.segmentation import Segmentation
from atlasfusion.core.volume import Volume
from atlasfusion.errors import InputError
from atlasfusion.formats.tables import write_csv
from atlasfusion.formats.writing.guard import result_file
from atlasfusion.formats.writing.provenance import Provenance
from atlasfusion.results.record import absent_note
from atlasfusion.runtime.progress import Progress
from atlasfusion.worker.protocol import SendLabels, WriteCaseReport, WriteLabels
from MultiAtlasFusionLib.Jobs.Packages import runOnce
from MultiAtlasFusionLib.Jobs.Task import Steps
from MultiAtlasFusionLib.Results.Case import Case
from MultiAtlasFusionLib.Results.Record import Entry, Export, timeNow
from MultiAtlasFusionLib.Scene.Identity import described
from MultiAtlasFusionLib.Scene.Segmentations import named
from MultiAtlasFusionLib.Scene.Volumes import DICOM_UIDS, dicomFilesOf


def whyNoDicom(case: Case) -> str | None:
    if case.image is not None and case.image.GetAttribute(DICOM_UIDS):
        return None
    return _("A DICOM export refers to a DICOM series, and this scan was not loaded from one through the DICOM module.")


def exportable(case: Case) -> dict[str, bool]:
    """Return, for the id of each structure that can be exported, whether it is unless the user says otherwise."""
    helpers = case.record.run.not_exported
    return {key: entry.name not in helpers for key, entry in case.entries.items() if not entry.absent}


def nextVersion(case: Case) -> int:
    last = case.record.lastExport
    return 1 if last is None else last.version + 1


def export(
    case: Case, now: Atlas, path: Path, progress: Progress, *, only: Collection[str] | None, overwrite: bool
) -> Steps[tuple[str, ...]]:
    """Write the format that `path` ends in, and return what the user should be told of it."""
    progress(0, _("Exporting"))
    ending = path.suffix.lower()
    if ending == ".csv":
        with result_file(path, overwrite=overwrite) as temporary:
            write_csv(temporary, *case.statisticsTable())
        return ()
    if ending == ".html":
        return (yield from runOnce(_report(case, now, path, overwrite), progress, writesIn=[path.parent]))
    chosen = _chosen(case, only)
    labels = _labels(case, now, chosen)
    image = _onSeries(case, now, labels) if ending == ".dcm" else None
    job = WriteLabels(path, labels, image, _provenance(case, chosen), overwrite)
    return (yield from _recorded(case, job, path.name, progress, [path.parent]))


def send(
    case: Case, now: Atlas, destination: str, progress: Progress, *, only: Collection[str] | None
) -> Steps[tuple[str, ...]]:
    """Send an RTSTRUCT by DICOM C-STORE. It needs no further step to reach a plan, so all of it must be reviewed."""
    progress(0, _("Sending"))
    chosen = _chosen(case, only)
    if waiting := [entry.name for entry in chosen.values() if not entry.done]:
        raise InputError(_("Only reviewed contours are sent. Not reviewed: {names}.").format(names=", ".join(waiting)))
    labels = _labels(case, now, chosen)
    job = SendLabels(destination, labels, _onSeries(case, now, labels), _provenance(case, chosen))
    return (yield from _recorded(case, job, destination, progress, []))


def _recorded(
    case: Case, job: WriteLabels | SendLabels, where: str, progress: Progress, folders: list[Path]
) -> Steps[tuple[str, ...]]:
    # Taken now: an edit made while the file is written is not in it.
    done = Export(nextVersion(case), timeNow(), where, case.digest)
    notes = yield from runOnce(job, progress, writesIn=folders)
    case.setRecord(lastExport=done)
    return *notes, *filter(None, [job.provenance.description])


def _chosen(case: Case, only: Collection[str] | None) -> dict[str, Entry]:
    entries = case.entries
    return {key: entries[key] for key, usual in exportable(case).items() if (usual if only is None else key in only)}


def _labels(case: Case, now: Atlas, chosen: Collection[str]) -> Segmentation:
    labels = named(now.labels.grid, (one for key, one in case.segmentsOf(now).items() if key in chosen), now.name)
    if not labels.box.voxels:
        raise InputError(_("Every structure is empty or left out, so there is nothing to export."))
    return labels


def _onSeries(case: Case, now: Atlas, labels: Segmentation) -> Volume:
    if reason := whyNoDicom(case):
        raise InputError(reason)
    return replace(now.image.cropped(labels.box), dicom_files=dicomFilesOf(case.image))


def _provenance(case: Case, chosen: dict[str, Entry]) -> Provenance:
    entries = case.entries

    def touched(entry: Entry) -> bool:
        return entry.edited or any(touched(entries[key]) or entries[key].own for key in entry.sources if key in entries)

    drawn = tuple(one.name for one in chosen.values() if one.own or not (one.automatic or one.derived))
    edited = tuple(one.name for one in chosen.values() if touched(one) and one.name not in drawn)
    return Provenance(absent_note(case.absent) or "", edited, drawn, nextVersion(case))


def _report(case: Case, now: Atlas, path: Path, overwrite: bool) -> WriteCaseReport:
    run, entries = case.record.run, {key: entry for key, entry in case.entries.items() if not entry.absent}
    listed = {key: entry for key, entry in entries.items() if entry.automatic or entry.derived}
    automatic = tuple(replace(e.automatic or e.now, name=e.name, flags=e.flags) for e in listed.values())
    reviews = {entry.name: entry.review.text for entry in entries.values() if entry.review}
    unlisted = (f"{e.name}: {flag.text}" for key, e in entries.items() if key not in listed for flag in e.flags)
    notes = tuple(filter(None, (*case.notes, absent_note(case.absent), *unlisted)))
    labels = _labels(case, now, entries)
    return WriteCaseReport(path, labels, now.image, automatic, described(case.image), run, reviews, notes, overwrite)
