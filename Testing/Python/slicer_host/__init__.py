"""Enough of the Slicer application, around the real slicer-core, to run the module unchanged. Import it first."""

import sys

from slicer_host import pythonqt, scripted

pythonqt.install()
sys.modules["slicer.ScriptedLoadableModule"] = sys.modules["slicer.i18n"] = scripted
