"""DNF files, in pepin's dialect."""

import os
import re
from fractions import Fraction

from montecount.core.exact_number import ONE
from montecount.formats.cnf import CNFFile, is_directive
from montecount.formats.dimacs import DimacsReader
from montecount.formats.source import Source, quote_token

_CNF_DIRECTIVE = re.compile(r"c (p show|p weight|ind|weights) [-.\d]|c must multiply by")


def read_dnf(path: str | os.PathLike[str] | Source) -> CNFFile:
    """Parse a DNF file. The terms are stored in the clause fields of the result."""
    source = path if isinstance(path, Source) else Source(path)
    dimacs = DimacsReader(source, ("dnf",))
    probabilities: dict[int, Fraction] = {}
    for line, tokens in dimacs.read_keyword_lines():
        if is_directive(tokens) or _CNF_DIRECTIVE.match(" ".join(tokens[:4])):
            raise source.build_error(
                f"{quote_token(' '.join(tokens))} may change the count, and is not read in a DNF", line
            )
        if tokens[0].startswith("c"):
            continue
        if tokens[0] != "w":
            raise source.build_error(
                f"{quote_token(tokens[0])} is not a literal; a comment starts with 'c'", line
            )
        if (
            len(tokens) < 3
            or tokens[3:] not in ([], ["0"])
            or (variable := dimacs.parse_integer(tokens[1], line)) < 1
        ):
            raise source.build_error("expected 'w VARIABLE PROBABILITY'", line)
        dimacs.check_variable(variable, line)
        probability = dimacs.parse_number(tokens[2], line)
        if not 0 <= probability <= 1:
            raise source.build_error(f"the probability {quote_token(tokens[2])} must lie in [0, 1]", line)
        if probabilities.setdefault(variable, probability) != probability:
            raise source.build_error(f"variable {variable} already has a different probability", line)
        probabilities[-variable] = 1 - probability
    literals, term_offsets = dimacs.build_rows()
    dimacs.check_row_count(len(term_offsets) - 1, "terms")
    return CNFFile(
        dimacs.require_header().variable_count,
        literals,
        term_offsets,
        [],
        probabilities,
        None,
        ONE,
        bool(probabilities),
        labels=dimacs.build_labels(),
    )
