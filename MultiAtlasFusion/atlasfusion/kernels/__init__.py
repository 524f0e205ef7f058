"""Compiled loops that several stages share."""
