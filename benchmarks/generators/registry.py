"""The registry of problem generators."""

from collections.abc import Callable
from typing import NamedTuple


class GeneratorEntry(NamedTuple):
    family: str
    generate: Callable
    tolerance: float  # The relative error that the reference count may have.


GENERATORS: dict[str, GeneratorEntry] = {}


def register_generator(family, tolerance=0.0):
    """Return a decorator that registers a function `generate_<name>` under `<name>`."""

    def register_function(generate):
        GENERATORS[generate.__name__.removeprefix("generate_")] = GeneratorEntry(family, generate, tolerance)
        return generate

    return register_function


def select_generators(family):
    """Return the generator functions of `family`, by name."""
    return {name: entry.generate for name, entry in GENERATORS.items() if entry.family == family}
