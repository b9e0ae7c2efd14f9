"""Fixtures of the optimization tests."""

import pytest


@pytest.fixture
def write_input(tmp_path):
    def write_file(text, name="input"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write_file
