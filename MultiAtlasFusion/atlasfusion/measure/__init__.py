"""Statistics, doubt and comparison metrics."""
