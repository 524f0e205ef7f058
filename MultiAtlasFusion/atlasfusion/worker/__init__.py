"""The child process that runs the jobs of the Slicer module."""
