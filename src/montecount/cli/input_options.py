"""Options that control how a table or a graph file is read."""

import click

from montecount.cli.options import combine_decorators
from montecount.formats.graphs import INPUT_FORMATS

header = click.option(
    "--header/--no-header",
    default=None,
    show_default="detected",
    help="Whether a table's first row is a header.",
)
column = click.option(
    "--column", metavar="NAME", help="A table's column of values: its heading, or its number."
)
input_format = click.option(
    "--input-format", type=click.Choice(INPUT_FORMATS), help="Overrides the detected graph format."
)
table = combine_decorators(header, column)
graph = combine_decorators(input_format, table)
