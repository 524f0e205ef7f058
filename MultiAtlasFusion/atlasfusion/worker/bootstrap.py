"""Starts the worker: `python -P bootstrap.py PRIVATE_PACKAGES FOLDER`.

Slicer's launcher puts Slicer's packages ahead of PYTHONPATH, so the private ones are put first here, before any import.
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    packages, folder = sys.argv[1:]
    sys.path[:0] = [packages, str(Path(__file__).parents[2])]

    from atlasfusion.worker.serve import serve

    serve(Path(folder))
