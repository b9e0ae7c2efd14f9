"""The checkpoint file, format 1: JSON lines, replaced atomically at each save.

The lines are a header, the saved answers, one line for each round, and the SHA-256 of the preceding lines.
Every stored key is a string literal, so renaming an attribute does not change the format.
"""

import contextlib
import hashlib
import json
import logging
import os
import platform
import time
import warnings
from pathlib import Path
from typing import Any
lazy import importlib.metadata

import numpy as np

from montecount.checkpoint.journal import RoundRecord, encode_float, report_mismatch
from montecount.checkpoint.saved_answer import decode_answer, encode_answer, select_answer
from montecount.core.errors import InputError, InputWarning
from montecount.core.plan import CountingPlan, Problem
from montecount.core.result import Result
from montecount.runtime.settings import Settings

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
MAX_FILE_BYTES = 2 << 30

_MAGIC = b'{"format": "montecount checkpoint"'
_SAVE_INTERVAL_SECONDS = 2.0
_MAX_SAVE_FRACTION = 0.02  # Of the run's time. Slower saves are made less often.
_OPTION_NAMES = ("method", "require", "rho", "alpha", "samples")  # The order of the header's "options".


class Checkpoint:
    """Loads or creates the file at `path`. An existing file is written only once it matches `problem`.

    The fingerprint identifies a problem that is given by data. It cannot identify a user's function, so
    such a file is trusted only after `mark_verified` or `retire_rounds`.
    """

    def __init__(self, path: str | os.PathLike[str], problem: Problem, settings: Settings) -> None:
        self._display_path = os.fspath(path)
        self._path = Path(os.path.realpath(path))
        self._header: dict[str, Any] = {
            "format": "montecount checkpoint",
            "version": FORMAT_VERSION,
            "problem": compute_fingerprint(problem),
            "options": [settings.method, settings.require, *settings.parameters],
            "seed": settings.seed,
            "time": encode_float(settings.time),
            "plan": None,
        }
        self.has_user_function = problem.has_user_function
        self.is_verified = True  # Whether `rounds` are known to be of this problem.
        self.is_inheritance_verified = not self.has_user_function  # Likewise the inherited answer.
        self.rounds: list[RoundRecord] = []
        self._answer: dict[str, Any] | None = None  # The last one saved.
        self._inherited_answer: dict[str, Any] | None = None  # The answer of rounds that cannot be replayed.
        self._retired_runs: list[Any] = []  # Those rounds.
        self._round_lines: list[bytes] = []  # The encoded rounds that are complete.
        self._next_save_time = time.monotonic() + _SAVE_INTERVAL_SECONDS
        self._has_warned = False
        try:
            if self._path.exists():
                self._read_file()
            else:
                self._create_file()
        except OSError as error:
            raise InputError(
                f"{self._display_path}: cannot be used as a checkpoint: {error.strerror}"
            ) from None
        self.saved_round_count = len(self.rounds)

    @property
    def seed(self) -> int:
        return self._header["seed"]

    @property
    def planning_timeout(self) -> float:
        """The timeout of the first run, which determined the budget of preprocessing."""
        return float(self._header["time"])

    @property
    def has_final_answer(self) -> bool:
        """Whether the file has an exact count that needs no verification."""
        return not self.has_user_function and self._has_exact_answer

    @property
    def _has_exact_answer(self) -> bool:
        return self._answer is not None and self._answer["status"] == "exact"

    def check_plan(self, plan: CountingPlan) -> None:
        """Store a summary of `plan`; raise `ReplayMismatchError` if the saved one differs."""
        summary = [
            f"{plan.factor.log:.9g}",
            *(f"{component.log_upper_bound:.9g}" for component in plan.components),
        ]
        saved_summary = self._header["plan"]
        self._header["plan"] = summary
        if saved_summary in (None, summary):
            return
        if self.has_user_function and self._has_exact_answer and len(saved_summary) == len(summary) == 1:
            raise InputError(
                f"{self._display_path}: this checkpoint is of another problem: its exact count differs"
            )
        raise report_mismatch("preprocessing gave another factor or other components")

    def mark_verified(self) -> None:
        self.is_verified = True
        if self.has_user_function:
            self._header["environment"] = _describe_environment()

    def retire_rounds(self) -> None:
        """Retire the saved rounds, inherit their answer, and continue with a seed that they have not used."""
        if not self.is_verified and self._header.get("environment") == _describe_environment():
            raise InputError(
                f"{self._display_path}: this checkpoint is of another problem: its replicates differ"
            )
        logger.info("%s: retiring %d rounds that cannot be replayed", self._display_path, len(self.rounds))
        rounds = [record.to_dict() for record in self.rounds]
        self._retired_runs.append({"seed": self.seed, "rounds": rounds, "inherited": self._inherited_answer})
        self._inherited_answer = self._answer
        self.rounds, self._round_lines = [], []
        self.saved_round_count = 0
        self._header["seed"] += 1
        if self.has_user_function:
            self._answer = None
            self.is_inheritance_verified = False
        self.mark_verified()

    def get_inherited_rounds(self) -> tuple[int, list[RoundRecord]]:
        """Return the seed and the rounds that gave the inherited answer; no rounds if there is no answer."""
        if self._inherited_answer is None:
            return self.seed, []
        return self._retired_runs[-1]["seed"], list(
            map(RoundRecord.from_dict, self._retired_runs[-1]["rounds"])
        )

    def select_result(self, result: Result, replayed: bool) -> Result:
        """Return `result` or a saved answer. `replayed` says whether `result` covers all the saved rounds."""
        saved = self._inherited_answer if replayed else self._answer
        if saved is None:
            return result
        is_confirmable = result.answered and saved["status"] != "exact"
        if self.has_user_function and not (replayed and self.is_inheritance_verified and is_confirmable):
            return result
        return select_answer(result, decode_answer(saved, result))

    @property
    def is_save_due(self) -> bool:
        return time.monotonic() >= self._next_save_time

    def save_result(self, result: Result, replayed: bool) -> None:
        """Write the rounds and the best answer. If that fails, warn once and keep the previous file."""
        if not self.is_verified:
            return
        start_time = time.monotonic()
        if self._answer is None or result.status == "exact" or (replayed and result.status != "unknown"):
            self._answer = encode_answer(result)
        try:
            self._write_file()
        except OSError as error:
            if not self._has_warned:
                message = f"{self._display_path}: cannot be saved, so the file is unchanged: {error.strerror}"
                warnings.warn(message, InputWarning, stacklevel=2)
            self._has_warned = True
        self._next_save_time = time.monotonic() + max(
            _SAVE_INTERVAL_SECONDS, (time.monotonic() - start_time) / _MAX_SAVE_FRACTION
        )

    def _create_file(self) -> None:
        self.mark_verified()
        self._write_file()

    def _write_file(self) -> None:
        self._round_lines += [
            _encode_line(record.to_dict()) for record in self.rounds[len(self._round_lines) : -1]
        ]
        answers = {"answer": self._answer, "inherited": self._inherited_answer, "retired": self._retired_runs}
        last_lines = [_encode_line(record.to_dict()) for record in self.rounds[-1:]]
        body = b"".join([_encode_line(self._header), _encode_line(answers), *self._round_lines, *last_lines])
        temporary_path = self._path.with_name(f".{self._path.name}.{os.getpid()}.tmp")
        try:
            with temporary_path.open("wb") as file:
                file.write(body + _encode_line({"sha256": hashlib.sha256(body).hexdigest()}))
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(self._path)
        finally:
            with contextlib.suppress(OSError):
                temporary_path.unlink()

    def _read_file(self) -> None:
        with self._path.open("rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC or self._path.stat().st_size > MAX_FILE_BYTES:
                raise InputError(f"{self._display_path}: this is not a montecount checkpoint")
            *lines, checksum_line = (
                (_MAGIC + file.read()).replace(b"\r\n", b"\n").rstrip().splitlines(keepends=True)
            )
        try:
            if json.loads(checksum_line) != {"sha256": hashlib.sha256(b"".join(lines)).hexdigest()}:
                raise ValueError
            header, answers, *rounds = map(json.loads, lines)
            if header["version"] == FORMAT_VERSION:
                self.rounds = list(map(RoundRecord.from_dict, rounds))
                self._answer, self._inherited_answer = answers["answer"], answers["inherited"]
                self._retired_runs = answers["retired"]
        except ValueError, KeyError, TypeError:
            raise InputError(f"{self._display_path}: this checkpoint is damaged") from None
        if header["version"] != FORMAT_VERSION:
            raise InputError(f"{self._display_path}: this checkpoint needs a later release of montecount")
        if header["problem"] != self._header["problem"]:
            raise InputError(f"{self._display_path}: this checkpoint is of another problem")
        if header["options"] != self._header["options"]:
            options = zip(_OPTION_NAMES, header["options"], self._header["options"], strict=True)
            name, saved, current = next(option for option in options if option[1] != option[2])
            raise InputError(
                f"{self._display_path}: this checkpoint was created with {name}={saved!r}, "
                f"but this run has {name}={current!r}"
            )
        self._header = header
        self.is_verified = not self.has_user_function


def _describe_environment() -> str:
    """Return what replicates depend on besides the problem and the seed."""
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {}).get("found", [])
    releases = f"montecount {importlib.metadata.version('montecount')} numpy {np.__version__}"
    return " ".join([releases, platform.machine(), *extensions])


def _encode_line(data: object) -> bytes:
    return json.dumps(data, allow_nan=False).encode() + b"\n"


def compute_fingerprint(problem: Problem) -> str:
    """Return the hash of the problem's class name and identity.

    A class that is renamed keeps its files by setting `checkpoint_tag` to its former name.
    """
    tag = vars(type(problem)).get("checkpoint_tag", type(problem).__name__)
    digest = hashlib.sha256(tag.encode())
    for item in problem.identity():
        if isinstance(item, np.ndarray):
            digest.update(f"|{item.shape}".encode())
            digest.update(np.ascontiguousarray(item, "<f8" if item.dtype.kind == "f" else "<i8").data)
        else:
            digest.update(f"|{item:x}".encode() if isinstance(item, int) else f"|{item}".encode())
    return digest.hexdigest()
