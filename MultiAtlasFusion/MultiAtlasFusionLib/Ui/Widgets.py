"""Small builders. Every control is made with its tooltip, and all text from users stays plain text."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import qt
import slicer

# Without it, a long node name would widen the whole panel.
_COMBO_CHARACTERS = 7


def plainTip(text: str) -> str:
    """Qt guesses whether a tooltip is rich text, so make it so, and escape it. That also wraps it."""
    return f"<p>{html.escape(text, quote=False)}</p>"


def withTip(widget: qt.QWidget, tip: str) -> qt.QWidget:
    widget.setToolTip(plainTip(tip))
    return widget


@contextmanager
def quietly(widget: qt.QWidget) -> Iterator[None]:
    before = widget.blockSignals(True)
    try:
        yield
    finally:
        widget.blockSignals(before)


def row(*widgets: qt.QWidget, stretch: int | None = None) -> qt.QWidget:
    holder = qt.QWidget()
    layout = qt.QHBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    for index, widget in enumerate(widgets):
        layout.addWidget(widget, int(index == stretch))
    return holder


def column(*widgets: qt.QWidget) -> qt.QWidget:
    holder = qt.QWidget()
    layout = qt.QVBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return holder


def form(*rows: tuple[str, qt.QWidget]) -> qt.QWidget:
    holder = qt.QWidget()
    layout = qt.QFormLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setFieldGrowthPolicy(qt.QFormLayout.AllNonFixedFieldsGrow)
    for text, widget in rows:
        layout.addRow(text, widget)
    return holder


def showRow(holder: qt.QWidget, field: qt.QWidget, shown: bool) -> None:
    """Show or hide a row of a `form`."""
    for widget in (field, holder.layout().labelForField(field)):
        widget.setVisible(shown)


def checkBox(text: str, tip: str, onClick: Callable[[bool], None]) -> qt.QCheckBox:
    box = withTip(qt.QCheckBox(text), tip)
    box.connect("clicked(bool)", onClick)
    return box


class Note:
    """Wrapped plain text that takes no room while it is empty."""

    def __init__(self, text: str = "") -> None:
        self.widget = qt.QLabel(text)
        self.widget.setTextFormat(qt.Qt.PlainText)
        self.widget.setWordWrap(True)
        self.widget.setTextInteractionFlags(qt.Qt.TextSelectableByMouse)
        # A long path cannot wrap, and must not widen the panel.
        self.widget.setMinimumWidth(1)
        # Never shown here: without a parent yet, it would flash up as a window.
        if not text:
            self.widget.hide()

    def show(self, text: str | None, *, warning: bool = False) -> None:
        self.widget.setText(text or "")
        self.widget.setVisible(bool(text))
        # Translucent, so that the palette's own text reads on it in light and dark.
        style = "QLabel { background: rgba(255, 170, 0, 60); border-left: 3px solid rgb(230, 140, 0); padding: 4px }"
        if warning != bool(self.widget.styleSheet):
            self.widget.setStyleSheet(style if warning else "")


class Button:
    """A button that says why it is disabled."""

    def __init__(self, text: str, tip: str, onClick: Callable[[], None]) -> None:
        self._tip = tip
        self.widget = withTip(qt.QPushButton(text), tip)
        self.widget.connect("clicked()", onClick)

    def block(self, reason: str | None) -> None:
        self.widget.setEnabled(not reason)
        self.widget.setToolTip(plainTip(reason or self._tip))


class Choice:
    """A combo box of Python values. `onChoice` is called only for what the user chooses."""

    def __init__(self, tip: str, onChoice: Callable[[Any], None], options: Sequence[tuple[str, Any]] = ()) -> None:
        self._options: list[tuple[str, Any]] = []
        self.widget = withTip(qt.QComboBox(), tip)
        self.widget.setSizeAdjustPolicy(qt.QComboBox.AdjustToMinimumContentsLengthWithIcon)
        self.widget.setMinimumContentsLength(_COMBO_CHARACTERS)
        self.widget.connect("currentIndexChanged(int)", lambda _index: onChoice(self.value))
        self.offer(options)

    @property
    def value(self) -> Any:
        return self._options[self.widget.currentIndex][1] if self._options else None

    def offer(self, options: Sequence[tuple[str, Any]]) -> None:
        """Replace the options, and keep the choice if it is still there."""
        if list(options) != self._options:
            before, self._options = self.value if self._options else options[0][1], list(options)
            with quietly(self.widget):
                self.widget.clear()
                for text, _value in options:
                    self.widget.addItem(text)
            self.select(before)

    def offerNodes(self, nodes: Sequence[slicer.vtkMRMLNode], nothing: str) -> None:
        self.offer([(nothing, None), *((node.GetName(), node) for node in nodes)])

    def select(self, value: Any) -> None:
        with quietly(self.widget):
            self.widget.setCurrentIndex(next((n for n, option in enumerate(self._options) if option[1] == value), 0))


class Section:
    """A heading that folds its contents away."""

    def __init__(self, title: str, tip: str, *contents: qt.QWidget) -> None:
        self.heading = withTip(qt.QToolButton(), tip)
        self.heading.setText(title)
        self.heading.setCheckable(True)
        self.heading.setToolButtonStyle(qt.Qt.ToolButtonTextBesideIcon)
        self.heading.setSizePolicy(qt.QSizePolicy.Expanding, qt.QSizePolicy.Fixed)
        self.heading.setStyleSheet(
            "QToolButton { border: none; background: rgba(128, 128, 128, 45); padding: 3px; font-weight: bold }"
            "QToolButton:hover, QToolButton:focus { background: rgba(128, 128, 128, 80) }"
        )
        self.heading.connect("toggled(bool)", self.setOpen)
        self.body = column(*contents)
        self.body.layout().setContentsMargins(8, 0, 0, 4)
        self.widget = column(self.heading, self.body)
        self.setOpen(False)

    def setOpen(self, isOpen: bool) -> None:
        self.heading.setChecked(isOpen)
        self.heading.setArrowType(qt.Qt.DownArrow if isOpen else qt.Qt.RightArrow)
        self.body.setVisible(isOpen)


@dataclass(frozen=True)
class Row:
    """`ticked` puts a tick box in the first cell, and `color` a swatch."""

    key: Any
    cells: tuple[str, ...]
    tip: str = ""
    ticked: bool | None = None
    color: tuple[int, int, int] | None = None


class Table:
    """A read-only table, as tall as its rows up to a limit, that keeps its selection as the rows change."""

    MOST_ROWS_SHOWN = 12

    def __init__(
        self, header: Sequence[str], tip: str, onSelect: Callable[[], None] | None = None, *, wide: int = 1
    ) -> None:
        self._rows: list[Row] = []
        # PythonQt may delete an item that Python no longer refers to.
        self._items: list[qt.QTableWidgetItem] = []
        self.widget = withTip(qt.QTableWidget(), tip)
        self.widget.setEditTriggers(qt.QAbstractItemView.NoEditTriggers)
        self.widget.setSelectionBehavior(qt.QAbstractItemView.SelectRows)
        self.widget.setSelectionMode(qt.QAbstractItemView.SingleSelection)
        self.widget.setWordWrap(False)
        # In a dark palette, an empty tick box would not show.
        self.widget.setStyleSheet("QTableView::indicator:unchecked { border: 1px solid gray }")
        self.widget.setTabKeyNavigation(False)
        self.widget.verticalHeader().hide()
        self.widget.verticalHeader().setDefaultSectionSize(self.widget.fontMetrics().height() + 8)
        self.widget.horizontalHeader().setHighlightSections(False)
        self.setHeader(header, wide=wide)
        if onSelect is not None:
            self.widget.connect("itemSelectionChanged()", onSelect)

    @property
    def selected(self) -> Any:
        items = self.widget.selectedItems()
        return self._rows[items[0].row()].key if items else None

    @property
    def ticked(self) -> list[Any]:
        return [one.key for n, one in enumerate(self._rows) if self.widget.item(n, 0).checkState() == qt.Qt.Checked]

    def setHeader(self, header: Sequence[str], *, wide: int = 1) -> None:
        """The first `wide` columns share the spare width. With none, the table scrolls sideways."""
        scrolls = not wide
        self.widget.setColumnCount(len(header))
        self.widget.setHorizontalHeaderLabels(list(header))
        self._fitted = range(wide, len(header))
        self.widget.setHorizontalScrollBarPolicy(qt.Qt.ScrollBarAlwaysOn if scrolls else qt.Qt.ScrollBarAlwaysOff)
        for index in range(wide):
            self.widget.horizontalHeader().setSectionResizeMode(index, qt.QHeaderView.Stretch)
        for index in self._fitted:
            # Not ResizeToContents, which measures every row again for each cell that is set.
            self.widget.horizontalHeader().setSectionResizeMode(index, qt.QHeaderView.Fixed)
        self._barHeight = self.widget.horizontalScrollBar().sizeHint.height() if scrolls else 0

    def show(self, rows: Sequence[Row]) -> None:
        """Show the rows. If they are as before, the user's ticks stay as they are."""
        self.widget.setVisible(bool(rows))
        if list(rows) == self._rows:
            return
        selected, self._rows = self.selected, list(rows)
        with quietly(self.widget):
            self.widget.clearContents()
            self.widget.setRowCount(len(rows))
            self._items = []
            for number, one in enumerate(rows):
                for index in range(len(one.cells)):
                    self._items.append(_item(one, index))
                    self.widget.setItem(number, index, self._items[-1])
        self.select(selected)
        for index in self._fitted:
            self.widget.resizeColumnToContents(index)
        body = min(len(rows), self.MOST_ROWS_SHOWN) * self.widget.verticalHeader().defaultSectionSize
        frame = self.widget.horizontalHeader().sizeHint.height() + 2 * self.widget.frameWidth + self._barHeight
        self.widget.setFixedHeight(body + frame)

    def select(self, key: Any) -> None:
        with quietly(self.widget):
            self.widget.clearSelection()
            for number, one in enumerate(self._rows):
                if one.key == key:
                    self.widget.selectRow(number)


def _item(one: Row, index: int) -> qt.QTableWidgetItem:
    item = qt.QTableWidgetItem(one.cells[index])
    item.setToolTip(plainTip(one.tip or one.cells[index]))
    if one.cells[index][:1].isdigit() and index:
        item.setTextAlignment(qt.Qt.AlignRight | qt.Qt.AlignVCenter)
    if index == 0 and one.ticked is not None:
        item.setCheckState(qt.Qt.Checked if one.ticked else qt.Qt.Unchecked)
    if index == 0 and one.color is not None:
        item.setData(qt.Qt.DecorationRole, qt.QColor(*one.color))
    return item
