"""The panel, built from plain Qt widgets."""
