"""The release number, for the package, run records and reports."""

__version__ = "0.4.0"
