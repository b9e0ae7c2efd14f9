"""The benchmarks' problem generators, made importable for tests."""

import sys

from support.paths import ROOT

sys.path.append(str(ROOT / "benchmarks"))

from generators import rare_events, spin_models
from generators.registry import select_generators

__all__ = ["rare_events", "select_generators", "spin_models"]
