"""A structure's state, in a reviewer's words."""

from __future__ import annotations

from collections.abc import Collection

from slicer.i18n import tr as _

from atlasfusion.review.derived.evaluate import with_names
from atlasfusion.review.derived.rule import DerivedVolume
from MultiAtlasFusionLib.Results.Case import Case
from MultiAtlasFusionLib.Results.Record import Entry
from MultiAtlasFusionLib.Ui.Table import Cell

# Translucent, so that the palette's own text reads on them in light and dark.
GREEN, AMBER, BLUE, GREY = (40, 170, 70, 80), (255, 170, 0, 90), (60, 130, 220, 70), (128, 128, 128, 70)
# So that the export's dialog fits on a screen. Its table has every structure.
_MOST_LISTED = 12
# An empty structure has a line of its own, and several pieces may well be meant.
_UNLISTED = "empty", "pieces"


def status(entry: Entry, *, deleted: bool = False) -> Cell:
    if entry.absent:
        return Cell(_("Not treated"), tint=GREY)
    if deleted:
        return Cell("⚠ " + _("Deleted"), tint=AMBER)
    if entry.outdated:
        return Cell("⚠ " + _("Out of date"), tint=AMBER)
    if entry.review is not None:
        return Cell("✓ " + _("Reviewed"), tint=GREEN)
    if entry.done:
        return Cell("✓ " + _("Own"), tint=GREEN)
    if entry.edited:
        return Cell(_("Edited") if entry.automatic or entry.derived else _("Added"), tint=BLUE)
    return Cell(_("To review"))


def flagCell(entry: Entry) -> Cell:
    """Return the gravest flag in a word, and a sign that there are more."""
    if entry.absent or not entry.flags:
        return Cell()
    words = {
        "changed_tissue": _("Tissue"),
        "crosses_midline": _("Midline"),
        "cut_off": _("Cut off"),
        "disputed": _("Disputed"),
        "empty": _("Empty"),
        "few_voters": _("Atlases"),
        "gap": _("Gap"),
        "holes": _("Holes"),
        "metal": _("Metal"),
        "missing_part": _("Part"),
        "off_edges": _("Shifted"),
        "overlap": _("Overlap"),
        "pieces": _("Pieces"),
        "size": _("Size"),
        "strange_tissue": _("Tissue"),
        "swapped": _("Side"),
        "tumour_outside": _("Tumour"),
        "uncovered": _("Cut off"),
        "unlike_twin": _("Uneven"),
        "volume_change": _("Size"),
    }
    return Cell(f"⚠ {words.get(entry.flags[0].kind, _('Check'))}{'+' * (len(entry.flags) > 1)}", tint=AMBER)


def figures(entry: Entry) -> str:
    measured, automatic = entry.now.statistics, entry.automatic
    if not measured.voxels:
        return _("{name} is empty.").format(name=entry.name)
    parts = [_("{volume:.1f} cc").format(volume=measured.volume_cc)]
    if measured.mean is not None:
        parts.append(_("{mean:.0f} ± {deviation:.0f} HU").format(mean=measured.mean, deviation=measured.deviation))
    parts.append(_("one piece") if measured.pieces == 1 else _("{count} pieces").format(count=measured.pieces))
    if measured.holes:
        parts.append(_("one hole") if measured.holes == 1 else _("{count} holes").format(count=measured.holes))
    lines = [f"{entry.name}: {', '.join(parts)}."]
    if entry.now.prior_volume_cc is not None:
        lines.append(_("On the earlier scan it was {volume:.1f} cc.").format(volume=entry.now.prior_volume_cc))
    if entry.rule is not None:
        lines.append(rule(entry.rule))
    elif automatic is not None and entry.edited:
        text = _("Before editing it was {name}, {volume:.1f} cc.")
        text = text if automatic.name != entry.name else _("Before editing it was {volume:.1f} cc.")
        lines.append(text.format(name=automatic.name, volume=automatic.statistics.volume_cc))
    if entry.review is not None:
        lines.append(_("Reviewed by {review}.").format(review=entry.review.text))
    elif entry.lastReview is not None:
        lines.append(_("Changed since {who} reviewed it.").format(who=entry.lastReview.who))
    return " ".join(lines)


def rule(one: DerivedVolume) -> str:
    grown = ((one.union, one.margin_mm), (one.tumours, one.tumour_margin_mm))
    parts = [", ".join(names) + (f" + {margin:g} mm" if margin else "") for names, margin in grown if names]
    text = _("It follows {parts}.").format(parts="; ".join(parts))
    return f"{text} {_('Less {names}.').format(names=', '.join(one.subtract))}" if one.subtract else text


def warnings(entry: Entry, *, deleted: bool = False) -> str:
    if entry.absent:
        return ""
    if deleted:
        return _("It was deleted. Undo that in Segment Editor, or say that it is absent or not treated.")
    lines = [flag.text for flag in entry.flags]
    if entry.outdated and entry.own:
        lines.insert(
            0, _("The patient's own structure has changed, moved or gone. Check this copy, and mark it reviewed.")
        )
    elif entry.outdated:
        text = _("One of its parts has changed, and it did not follow. Update it under Target volumes, or check it.")
        lines.insert(0, text)
    if entry.drafted and entry.edited and entry.now.flags:
        lines.append(_("Before editing: {flags}").format(flags=" ".join(flag.text for flag in entry.now.flags)))
    return " ".join(lines)


def lacking(case: Case) -> str:
    text = _("Not in this result: the patient's own {names}. Press Apply; your edits and marks are kept.")
    return text.format(names=", ".join(case.lacking)) if case.lacking else ""


def caveats(case: Case, chosen: Collection[str]) -> str:
    """Return what should be known before these structures leave Slicer; nothing if all is well."""
    entries = [entry for key, entry in case.entries.items() if key in chosen]
    kinds = {
        _("Not reviewed: {names}."): [entry for entry in entries if not entry.done],
        _("Out of date: {names}."): [entry for entry in entries if entry.outdated],
        _("Empty: {names}."): [entry for entry in entries if not entry.now.statistics.voxels],
        _("Deleted: {names}."): [entry for entry in case.deleted.values() if not entry.absent],
    }
    lines = [text.format(names=_some([one.name for one in found], ", ")) for text, found in kinds.items() if found]
    # Whoever marked a structure has seen the run's flags on it.
    flagged = [(one.name, flag) for one in entries for flag in one.checks]
    flagged += [(one.name, flag) for one in entries if not one.done for flag in one.flags if flag not in one.checks]
    found = [flag.text for flag in with_names(flagged) if flag.kind not in _UNLISTED]
    return "\n".join(filter(None, (*lines, _some(found, "\n"), lacking(case))))


def _some(items: list[str], separator: str) -> str:
    more = [_("and {count} more").format(count=len(items) - _MOST_LISTED)] if len(items) > _MOST_LISTED else []
    return separator.join([*items[:_MOST_LISTED], *more])
