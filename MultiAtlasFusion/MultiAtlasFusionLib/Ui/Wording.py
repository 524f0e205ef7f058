"""A structure's state, in a reviewer's words."""

from __future__ import annotations

from slicer.i18n import tr as _

from MultiAtlasFusionLib.Record import Entry


def status(entry: Entry, *, outdated: bool) -> str:
    if outdated:
        return "⚠ " + _("Out of date")
    if entry.review is not None:
        return "✓ " + _("Reviewed")
    if entry.automatic is None:
        return _("Merged") if entry.sources else _("Added")
    if entry.edited:
        return _("Edited")
    return "⚠ " + _("Check") if entry.now.flags else _("To review")


def figures(entry: Entry) -> str:
    of = entry.now.statistics
    if not of.voxels:
        return _("{name} is empty.").format(name=entry.now.name)
    parts = [_("{volume:.1f} cc").format(volume=of.volume_cc)]
    if of.mean is not None:
        parts.append(_("{mean:.0f} ± {deviation:.0f} HU").format(mean=of.mean, deviation=of.deviation))
    parts.append(_("one piece") if of.pieces == 1 else _("{count} pieces").format(count=of.pieces))
    if of.holes:
        parts.append(_("one hole") if of.holes == 1 else _("{count} holes").format(count=of.holes))
    lines = [f"{entry.now.name}: {', '.join(parts)}."]
    if entry.automatic is not None and entry.edited:
        lines.append(_("Before editing it was {volume:.1f} cc.").format(volume=entry.automatic.statistics.volume_cc))
    elif entry.now.agreement is not None:
        lines.append(_("The atlases agree on it by {share:.0%}.").format(share=entry.now.agreement))
    return " ".join(lines)


def review(entry: Entry) -> str:
    if entry.review is not None:
        return _("Reviewed by {review}.").format(review=entry.review.text)
    if entry.lastReview is not None:
        return _("Changed since {who} reviewed it.").format(who=entry.lastReview.who)
    return ""


def warnings(entry: Entry, *, outdated: bool) -> str:
    if outdated:
        return _("One of its levels has changed since the merge. Merge again, or check it and mark it reviewed.")
    flags = " ".join(flag.text for flag in entry.now.flags)
    return _("Before editing: {flags}").format(flags=flags) if flags and entry.edited else flags
