"""Seeded problems with reference counts, for calibration and tests.

A generator is a function `generate_<name>` that takes a `random.Random`, and returns a problem and its count.
`GENERATORS` maps each name to its entry.
"""

import importlib

from generators.registry import GENERATORS

__all__ = ["GENERATORS"]

# Calibration assigns seeds to generators in the order of registration.
for _module_name in ("basic", "multimodal_cnf", "spin_models", "rare_events"):
    importlib.import_module(f"{__name__}.{_module_name}")
