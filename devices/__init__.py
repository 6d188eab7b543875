"""The back ends, one folder each."""

import time

IMPORTED_AT = time.time_ns()  # The first thing that `import lazy` does; see source_version.py.
