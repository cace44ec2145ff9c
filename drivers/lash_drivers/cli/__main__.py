"""`python -m lash_drivers.cli` is the `lash-py` command."""

import sys

from lash_drivers.cli import main

sys.exit(main())
