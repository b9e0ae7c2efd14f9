"""The options of a run, validated once."""

import os
import re
import secrets
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from montecount.core.errors import InputError, validate_integer
from montecount.core.plan import RareEventParameters
from montecount.runtime.resource_limits import get_core_count

MAX_WORKERS = 1024
MAX_SAMPLES = 100_000_000
MIN_MEMORY_BYTES = 64 << 20


@dataclass(frozen=True)
class Settings:
    """The options of a run. Each field has the name of its keyword in `count`, except `parameters`."""

    epsilon: float = 0.05
    delta: float = 0.05
    time: float = 60.0  # The timeout in seconds.
    seed: int = 0
    workers: int = 1
    method: str = "auto"
    require: str | None = None
    exact: bool = True  # Whether an external exact counter may run.
    external_counter: tuple[str, ...] | None = None  # A program and its arguments.
    parameters: RareEventParameters = RareEventParameters()  # noqa: RUF009 (a named tuple is immutable)
    memory: int | None = None  # Bytes; None for half of what is available.
    checkpoint: str | os.PathLike[str] | None = None
    scheduler: Any = None  # A Dask client, or its scheduler's address.

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Settings:
        """Validate those of a function's `arguments` that are in `OPTION_NAMES`."""
        return cls.from_options(**{name: arguments[name] for name in OPTION_NAMES if name in arguments})

    @classmethod
    def from_options(cls, seed: int | None = None, workers: int | None = None, **options: Any) -> Settings:
        """Validate the options. By default `seed` is random, and `workers` is the usable core count."""
        seed = secrets.randbelow(1 << 31) if seed is None else validate_integer(seed, "seed")
        workers = (
            get_core_count() if workers is None else validate_integer(workers, "workers", 1, MAX_WORKERS)
        )
        parameters = RareEventParameters(*(options.pop(name, None) for name in RareEventParameters._fields))
        rho, alpha, samples = parameters
        settings = replace(
            cls(**options, parameters=parameters), memory=_parse_memory_size(options.get("memory"))
        )
        rules = [
            ("epsilon", settings.epsilon, 1e-9 <= settings.epsilon <= 100, "between 1e-9 and 100"),
            ("delta", settings.delta, 1e-12 <= settings.delta < 1, "at least 1e-12 and below 1"),
            ("time", settings.time, settings.time > 0, "positive"),
            (
                "require",
                settings.require,
                settings.require in (None, "exact", "guaranteed"),
                "exact or guaranteed",
            ),
            ("rho", rho, rho is None or 0 < rho < 1, "between 0 and 1"),
            ("alpha", alpha, alpha is None or 0 < alpha <= 1, "above 0 and at most 1"),
        ]
        for name, value, is_valid, expected in rules:
            if not is_valid:
                raise InputError(f"{name} must be {expected}, not {value!r}")
        if samples is not None:
            validate_integer(samples, "samples", 2, MAX_SAMPLES)
        command = _parse_command(options.get("external_counter"))
        return replace(settings, seed=seed, workers=workers, external_counter=command)


# The keywords of `Settings.from_options`. The entry points and the commands use the same names.
OPTION_NAMES = (
    *(field.name for field in fields(Settings) if field.name != "parameters"),
    *RareEventParameters._fields,
)


def _parse_command(command: Any) -> tuple[str, ...] | None:
    if command is None:
        return None
    try:
        tokens = shlex.split(command, posix=os.name == "posix") if isinstance(command, str) else command
        program, *arguments = map(os.fspath, [tokens] if isinstance(tokens, os.PathLike) else tokens)
    except TypeError, ValueError:
        raise InputError(f"external_counter must be a program and its arguments, not {command!r}") from None
    if (path := shutil.which(os.path.expanduser(program))) is None:
        raise InputError(f"external_counter: {program!r} was not found, or is not executable")
    return os.path.abspath(path), *arguments


def _parse_memory_size(size: object) -> int | None:
    if size is None:
        return None
    match = re.fullmatch(r"(\d{1,18}(?:\.\d*)?) *(?:([kmgt])i?)?b?", str(size).strip().lower())
    byte_count = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if byte_count < MIN_MEMORY_BYTES:
        raise InputError(f"memory must be a size from {MIN_MEMORY_BYTES >> 20}M up, such as 2G, not {size!r}")
    return byte_count
