"""Writing the input files of tests."""


def write_input_file(directory, name, content):
    """Write `content`, which is text or bytes, without newline translation, and return the path."""
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
