"""The benchmarks are not installed, so they are imported from the repository."""

import sys

from support import REPOSITORY

sys.path.insert(0, str(REPOSITORY))
