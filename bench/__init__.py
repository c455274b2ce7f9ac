"""A benchmark harness for offline handwritten signature verification.

`__init__.pyi` lists the public API. Each name is imported on first use, so that the command line
starts quickly. The reports are in `bench.reports`.
"""

import os
import time

import lazy_loader

_IMPORTED_AT = time.time()  # a source file modified after this may differ from the loaded code

# By default, libgomp's threads spin 300,000 times after each parallel region, so two runs on the
# same cores mostly wait for each other's preempted threads. It reads this once, when torch loads.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
