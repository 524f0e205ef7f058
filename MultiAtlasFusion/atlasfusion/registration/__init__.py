"""Bringing an atlas onto the target."""
