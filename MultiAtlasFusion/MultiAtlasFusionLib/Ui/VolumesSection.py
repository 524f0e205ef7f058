"""Target volumes, as rules that follow their parts."""

from __future__ import annotations

from dataclasses import replace

import qt
import slicer
from slicer.i18n import tr as _

from atlasfusion.naming.names import anatomical_order, is_node_level, side_of
from atlasfusion.review.derived.evaluate import matching
from atlasfusion.review.derived.rule import LARGEST_MARGIN_MM, NAME_LISTS, DerivedVolume
from MultiAtlasFusionLib.Actions.Deriving import derivedCalled
from MultiAtlasFusionLib.Logic import Logic
from MultiAtlasFusionLib.Results.Case import Case
from MultiAtlasFusionLib.Scene.Volumes import sameScan
from MultiAtlasFusionLib.Ui import Dialogs
from MultiAtlasFusionLib.Ui.Runner import Runner
from MultiAtlasFusionLib.Ui.Table import Cell, Row, Table
from MultiAtlasFusionLib.Ui.Widgets import Button, Choice, Section, checkBox, form, millimetres, row, withTip

NAMES = {"left": "CTVn_L", "right": "CTVn_R", None: "CTVn"}
USUAL_TUMOUR_MARGIN_MM = 5.0


class VolumesSection:
    def __init__(self, logic: Logic) -> None:
        self._logic = logic
        self._case: Case | None = None
        self._image: slicer.vtkMRMLScalarVolumeNode | None = None
        # For each ticked structure, the list of the rule that it is in.
        self._roles: dict[str, str] = {}
        self._side = Choice(
            _("Which levels are offered. Midline levels are offered with either side."),
            self._onSide,
            [(_("Left levels"), "left"), (_("Right levels"), "right"), (_("All levels"), None)],
        )
        self._name = withTip(qt.QLineEdit(), _("The volume's name. That of an existing volume brings up its rule."))
        self._name.connect("textEdited(QString)", lambda _text: self._onName())
        self._table = Table(
            [_("Part"), _("Merge"), _("Tumour"), _("Subtract"), _("Barrier")],
            _("Tick what the volume holds, what is taken out of it, and what its margins stop at."),
            onTick=self._onTick,
        )
        self._margin = millimetres(_("Grows the merged levels in every direction."), LARGEST_MARGIN_MM)
        self._tumourMargin = millimetres(_("Grows the ticked tumours in every direction."), LARGEST_MARGIN_MM)
        self._skin = millimetres(_("How far under the skin the margins stop."), LARGEST_MARGIN_MM)
        self._barriers = {
            key: checkBox(text, _("The margins do not enter this."), lambda _ticked: self.update(self._case))
            for key, text in (("air", _("Air")), ("bone", _("Bone")), ("skin", _("Skin")))
        }
        self._make = Button(_("Make volume"), _("It follows its parts whenever they change."), self._onMake)
        self.runner = Runner(logic)
        self.widget = Section(
            _("Target volumes"),
            _("Make a nodal target volume from levels and tumour."),
            row(self._side.widget, self._name),
            self._table.widget,
            form(
                (_("Margin:"), self._margin),
                (_("Tumour margin:"), self._tumourMargin),
                (_("Stop at:"), row(*self._barriers.values())),
                (_("Under the skin:"), self._skin),
            ),
            self._make.widget,
            self.runner.widget,
        ).widget

    def update(self, case: Case | None) -> None:
        anew = not sameScan(self._image, case and case.image)
        self._case, self._image = case, case and case.image
        if case is None:
            return
        if anew:
            self._side.select("left")
            self._reset("left")
        name, side = self._name.text.strip(), self._side.value
        names = sorted((e.name for e in case.entries.values() if not e.absent and e.name != name), key=anatomical_order)
        self._roles = {one: role for one, role in self._roles.items() if one in names}
        offered = (
            n for n in names if n in self._roles or not (side and is_node_level(n)) or side_of(n) in (side, None)
        )
        ticks = ((one, [Cell(ticked=self._roles.get(one) == role) for role in NAME_LISTS]) for one in offered)
        self._table.show([Row(one, (one, *cells)) for one, cells in ticks])
        self._margin.setEnabled("union" in self._roles.values())
        self._tumourMargin.setEnabled("tumours" in self._roles.values())
        self._skin.setEnabled(self._barriers["skin"].isChecked())
        self._make.widget.setText(_("Update volume") if derivedCalled(case, name) else _("Make volume"))
        parts = {"union", "tumours"} & set(self._roles.values())
        self._make.block(self._logic.whyBusy or (None if parts else _("Tick the levels to merge.")))

    def _reset(self, side: str | None) -> None:
        self._name.setText(NAMES[side])
        self._roles = {}
        self._margin.setValue(0)
        self._tumourMargin.setValue(USUAL_TUMOUR_MARGIN_MM)
        self._skin.setValue(0)
        for key, box in self._barriers.items():
            box.setChecked(key == "air")
        self._showRule()

    def _showRule(self) -> None:
        """Fill the form from the volume that has the typed name, if there is one."""
        assert self._case is not None
        entries = self._case.entries
        if (entry := entries.get(derivedCalled(self._case, self._name.text) or "")) is None:
            return
        if (rule := entry.rule) is None:
            self._roles = {entries[key].name: "union" for key in entry.sources if key in entries}
            return
        self._roles = {name: role for role in NAME_LISTS for name in getattr(rule, role)}
        self._roles |= dict.fromkeys(matching(rule.tumours, (one.name for one in entries.values())), "tumours")
        self._margin.setValue(rule.margin_mm)
        self._tumourMargin.setValue(rule.tumour_margin_mm if rule.tumours else USUAL_TUMOUR_MARGIN_MM)
        self._skin.setValue(rule.skin_mm)
        for key, box in self._barriers.items():
            box.setChecked(key in rule.barriers)

    def _onSide(self, side: str | None) -> None:
        self._reset(side)
        self.update(self._case)

    def _onName(self) -> None:
        self._showRule()
        self.update(self._case)

    def _onTick(self, name: str, column: int, ticked: bool) -> None:
        self._roles.pop(name, None)
        if ticked:
            self._roles[name] = NAME_LISTS[column - 1]
        self.update(self._case)

    def _rule(self) -> DerivedVolume:
        ticked = {role: tuple(n for n in self._table.keys if self._roles.get(n) == role) for role in NAME_LISTS}
        tissues = tuple(key for key, box in self._barriers.items() if box.isChecked())
        margin, tumourMargin, skin = (
            box.value if box.isEnabled() else 0.0 for box in (self._margin, self._tumourMargin, self._skin)
        )
        barriers = *tissues, *ticked["barriers"]
        return DerivedVolume(
            self._name.text,
            ticked["union"],
            margin,
            ticked["tumours"],
            tumourMargin,
            ticked["subtract"],
            barriers,
            skin,
        )

    def _onMake(self) -> None:
        case, name = self._case, self._name.text.strip()
        assert case is not None
        earlier = case.entries.get(derivedCalled(case, name) or "")
        text = _("{name} was edited by hand, or saved without its rule. Make it anew from this rule?")
        if earlier and earlier.edited and not Dialogs.confirm(self.widget, text.format(name=name), _("Make anew")):
            return
        kept = {"color": earlier.rule.color, "roi_type": earlier.rule.roi_type} if earlier and earlier.rule else {}
        self.runner.run(
            lambda: self._logic.derive(case, replace(self._rule(), **kept)),  # type: ignore[arg-type]
            lambda _segmentId: _("{name} is in the table above, and follows its parts.").format(name=name),
            needsPackages=False,
        )
