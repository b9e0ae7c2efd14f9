"""The manual's examples run and print what the pages show. CONTRIBUTING.md gives the convention."""

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass

import pytest
from support.paths import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
BLOCK_OR_HEADING = re.compile(r"(?m)^```(\w*)(.*)\n((?s:.*?))^```|^#+ ")
UNRECOGNIZED_LANGUAGES = {"bash", "console", "py", "pycon", "python3", "shell"}
PROGRAM = re.compile(r"(?:^|\.venv/bin/)(?:(montecount)|python(?= examples/))(?= )")
SEPARATOR = "\0"  # Printed between the Python examples of a page, which share one process.

TIME = r'(?<![\w.])\d+\.\d+(?= s\b)|(?<="seconds": )[\d.e-]+'
DECIMAL = r"(?<![\w.])\d+(?:\.\d+(?:e[-+]?\d+)?|e[-+]?\d+)|(?<=± )\d+"
TOKEN = re.compile(rf"(?P<time>{TIME})|(?P<decimal>{DECIMAL})|(?P<ellipsis>\.\.\.)|(?P<space> +)|(?s:.)")
MAX_ERROR_RATIO = 3  # Between two runs' errors after "±". A run may overshoot its target accuracy.


@dataclass
class Example:
    language: str
    source: str
    expected_output: str = ""
    tolerance: float = 0.0


def parse_examples(markdown):
    """Return the runnable examples, each with the `text` block that follows it in its section."""
    examples, awaits_output = [], False
    for language, attributes, body in BLOCK_OR_HEADING.findall(markdown):
        assert language not in UNRECOGNIZED_LANGUAGES, f"mark the block as sh or python, not {language}"
        if language == "text" and awaits_output:
            examples[-1].expected_output = body
            examples[-1].tolerance = float(attributes.strip().removeprefix("tolerance=") or 0)
        source = {"python": body, "sh": extract_commands(body)}.get(language)
        awaits_output = bool(source) and attributes.strip() != "skip"
        if awaits_output:
            examples.append(Example(language, source))
    return examples


def extract_commands(script):
    """Return the commands of `script` that run this project, on the interpreter under test."""
    return "".join(
        f"{shlex.quote(sys.executable)}{' -m montecount' if match[1] else ''}{line[match.end() :]}\n"
        for line in script.replace("\\\n", "").splitlines()
        if (match := PROGRAM.search(line))
    )


def run_examples(examples, directory):
    """Return the standard output of each example."""

    def run_process(*command):
        environment = os.environ | {"MPLBACKEND": "agg"}
        process = subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, encoding="utf-8", check=False
        )
        assert process.returncode == 0, f"{command[-1]}\n{process.stderr}"
        return process.stdout

    shutil.copytree(ROOT / "examples", directory / "examples", dirs_exist_ok=True)
    sources = [example.source for example in examples if example.language == "python"]
    script = f"print(end={SEPARATOR!r})\n".join(sources)
    python_outputs = iter(run_process(sys.executable, "-c", script).split(SEPARATOR))
    return [
        next(python_outputs) if example.language == "python" else run_process("sh", "-ec", example.source)
        for example in examples
    ]


def matches_output(expected, actual, tolerance=0.0):
    """Return True if the texts are equal, but for times, `...`, alignment and sampled decimals."""
    pattern, sampled_numbers = "", []
    expected = re.sub(r"(?m) +$", "", expected)
    for token in TOKEN.finditer(expected):
        before, after = expected[: token.start()], expected[token.end() :]
        if token.lastgroup == "decimal" and tolerance and not after.startswith(" (exact)"):
            pattern += r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
            sampled_numbers.append((before, float(token[0])))
        else:
            wildcards = {"time": r"[\d.e-]+", "ellipsis": "(?s:.*?)", "space": " +"}
            pattern += wildcards.get(token.lastgroup, re.escape(token[0]))
    match = re.fullmatch(pattern, re.sub(r"(?m) +$", "", actual))
    return match is not None and all(
        is_within_tolerance(before, number, float(text), tolerance)
        for (before, number), text in zip(sampled_numbers, match.groups(), strict=True)
    )


def is_within_tolerance(preceding_text, expected, actual, tolerance):
    if preceding_text.rstrip().endswith("bits"):
        return abs(actual - expected) <= math.log2(1 + tolerance)
    max_ratio = MAX_ERROR_RATIO if preceding_text.endswith("± ") else 1 + tolerance
    return expected / max_ratio <= actual <= expected * max_ratio


def check_examples(markdown, directory):
    examples = parse_examples(markdown)
    for example, output in zip(examples, run_examples(examples, directory), strict=True):
        assert matches_output(example.expected_output, output, example.tolerance), (
            f"{example.source}\nprinted:\n{output}\nbut the page shows:\n{example.expected_output}"
        )


def read_page(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if parse_examples(read_page(page))], ids=lambda page: page.name
)
def test_examples_print_what_the_page_shows(page, tmp_path):
    check_examples(read_page(page), tmp_path)


SMALL_PAGE = """
```python
value = 6 * 7
```
```sh
montecount cnf examples/car.cnf --format approxmc
```
```text
s SATISFIABLE
s mc 10
```
```python
print(value)
```
```text
42
```
"""


def test_correct_page_passes(tmp_path):
    check_examples(SMALL_PAGE, tmp_path)


@pytest.mark.parametrize(
    ("old", "new"),
    [("mc 10", "mc 11"), ("42", "43"), ("```text\n42\n```", ""), ("car.cnf", "none.cnf"), ("6 * 7", "6 / 0")],
)
def test_edited_page_fails(old, new, tmp_path):
    with pytest.raises(AssertionError):
        check_examples(SMALL_PAGE.replace(old, new), tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "is_accepted"),
    [
        ("0.52 s", "11.30 s", True),
        ("4.59e+16", "4.71e+16", True),
        ("4.7%", "3.9%", True),
        ("55.35", "55.39", True),
        ("4.59e+16", "5.59e+16", False),
        ("4.59e+16", "4.59e+17", False),
        ("4.7%", "47%", False),
        ("55.35", "56.35", False),
        ("anneal", "hash", False),
        ("seed 1", "seed 2", False),
        ("0.3125", "0.3126", False),
        ("(exact)\n", "(exact)\nmore\n", False),
    ],
)
def test_tolerance_covers_only_sampling_error(old, new, is_accepted):
    expected = "4.59e+16 ± 4.7%\n  bits 55.35\n  method anneal, 0.52 s, seed 1\n0.3125 (exact)\n"
    assert matches_output(expected, expected.replace(old, new), tolerance=0.15) == is_accepted


def test_decimals_are_exact_without_a_tolerance():
    assert matches_output("0.3125\n...\n", "0.3125\n1\n2\n")
    assert not matches_output("0.3125\n...\n", "0.3126\n1\n2\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_page(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", read_page(path))
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{target}#{anchor}"
