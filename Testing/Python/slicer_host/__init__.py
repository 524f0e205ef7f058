"""Enough of the Slicer application, around the real slicer-core, to run the module unchanged."""
