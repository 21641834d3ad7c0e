"""Python runs this as it starts, since vdiag puts its folder first on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys


def run_the_one_that_this_hides() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    others = [folder for folder in sys.path if os.path.abspath(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


try:
    if sys.version_info[:2] >= (3, 10) and "VDIAG_TRACE_SOCKET" in os.environ:  # noqa: UP036
        import vdiag_tracer

        vdiag_tracer.install()
finally:
    run_the_one_that_this_hides()
