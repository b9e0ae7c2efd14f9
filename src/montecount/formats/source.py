"""Text from a file or standard input, compressed or not."""

import contextlib
import itertools
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from xopen import xopen

from montecount.core.errors import InputError, InputWarning

MAX_CHARACTERS = 512 << 20
MAX_LINE_LENGTH = 64 << 20
ENCODING_ERROR_MESSAGE = "this is not UTF-8 text; save the file as UTF-8"
_MAX_TYPICAL_COMPRESSION_RATIO = 100  # Real input files seldom reach this ratio.
_BLOCK_SIZE = 1 << 20  # Characters or bytes. Small enough that parsing a block never delays a timeout.
_MAX_QUOTED_LENGTH = 24  # Characters.


class Source:
    """An input file, or standard input, whose errors and warnings include its name and a line number."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._buffered_blocks: Iterator[tuple[int, str]] | None = None
        self._is_size_checked = False
        self.path = os.fspath(path)
        self.name = "stdin" if self.path == "-" else self.path
        self.suffixes = PurePath(self.path.lower()).suffixes

    def read_blocks(self) -> Iterator[tuple[int, str]]:
        """Yield (number of the first line, text) for consecutive blocks of complete lines."""
        return self._buffered_blocks or self._generate_blocks()

    def search_pattern(self, pattern: str) -> re.Match[str] | None:
        """Return the first match of `pattern` without consuming the input, even if it is standard input."""
        self._buffered_blocks, lookahead = itertools.tee(self.read_blocks())
        return next(filter(None, (re.search(pattern, block) for _, block in lookahead)), None)

    def _generate_blocks(self) -> Iterator[tuple[int, str]]:
        line, length = 1, 0
        with self._open_stream("rt", encoding="utf-8-sig", errors="replace") as text:
            while block := text.read(_BLOCK_SIZE):
                block += text.readline(MAX_LINE_LENGTH)
                self._check_length(length := length + len(block))
                if len(block) - block.rfind("\n", 0, -1) > MAX_LINE_LENGTH:
                    raise self.build_error(f"a line is longer than the limit of {MAX_LINE_LENGTH >> 20} MiB")
                yield line, block
                line += block.count("\n")

    def read_text(self) -> str:
        text = "".join(block for _, block in self.read_blocks())
        if "\0" in text:
            raise self.build_error(ENCODING_ERROR_MESSAGE)
        return text

    def read_bytes(self) -> bytes:
        chunks = []
        with self._open_stream("rb") as stream:
            while chunk := stream.read(_BLOCK_SIZE):
                chunks.append(chunk)
                self._check_length(_BLOCK_SIZE * len(chunks))
        return b"".join(chunks)

    def _check_length(self, read_length: int) -> None:
        """Raise `InputError` if the input, of which `read_length` is read, exceeds `MAX_CHARACTERS`.

        A small file that decompresses to more than one block is measured in full, which is faster than
        parsing it.
        """
        size = os.path.getsize(self.path) if self.path != "-" and os.path.isfile(self.path) else 0
        is_small_compressed_file = (
            0 < size < min(read_length, MAX_CHARACTERS // _MAX_TYPICAL_COMPRESSION_RATIO)
        )
        if is_small_compressed_file and read_length >= _BLOCK_SIZE and not self._is_size_checked:
            self._is_size_checked = True
            with self._open_stream("rb") as stream:
                chunks = iter(lambda: stream.read(_BLOCK_SIZE), b"")
                size = sum(map(len, itertools.islice(chunks, MAX_CHARACTERS // _BLOCK_SIZE + 1)))
        if max(read_length, size) > MAX_CHARACTERS:
            raise self.build_error(f"the input is longer than the limit of {MAX_CHARACTERS >> 20} MiB")

    @contextlib.contextmanager
    def _open_stream(self, mode: Any, **decoding_options: Any) -> Iterator[Any]:
        try:
            with xopen(self.path, mode, threads=0, **decoding_options) as stream:
                yield stream
        except InputError:
            raise
        except Exception as error:  # Each decompressor raises different exception types.
            raise self.build_error(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None

    def build_error(self, cause: str, line: int | None = None) -> InputError:
        return InputError(self._format_message(cause, line))

    def emit_warning(self, cause: str, line: int | None = None) -> None:
        warnings.warn(self._format_message(cause, line), InputWarning, stacklevel=2)

    def _format_message(self, cause: str, line: int | None) -> str:
        return f"{self.name}: line {line}: {cause}" if line else f"{self.name}: {cause}"


def quote_token(token: str) -> str:
    """Return `token` quoted, escaped and truncated, so that it is safe to print in a message."""
    return ascii(token[:_MAX_QUOTED_LENGTH]) + ("..." if len(token) > _MAX_QUOTED_LENGTH else "")
