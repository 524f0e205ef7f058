"""Running long work without freezing Slicer."""
