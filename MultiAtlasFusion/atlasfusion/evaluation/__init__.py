"""Commissioning a library: leave-one-out, tuning and the report."""
