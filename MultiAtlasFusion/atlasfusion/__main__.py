"""`python -m atlasfusion`."""

import sys

from atlasfusion.cli.main import main

sys.exit(main())
