"""Every class, function and member that `montecount.__all__` exposes has NumPy-style documentation."""

import ast
import inspect
import re
import textwrap
from typing import TypeAliasType

import pytest

import montecount


def list_exports(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from list_exports(value)
        elif not isinstance(value, TypeAliasType):  # An alias cannot have a docstring.
            yield value


def list_entries(docstring, *sections):
    """Return the names that have an entry in these `sections` of a NumPy-style docstring."""
    names = set()
    for title, body in re.findall(r"(?ms)^(\w+)\n-{3,}\n(.*?)(?=^\w+\n-{3,}$|\Z)", docstring):
        if title in sections:
            for entry in re.findall(r"(?m)^[\w*][^:\n]*", body):
                names.update(re.findall(r"\w+", entry))
    return names


def list_parameters(function):
    return set(inspect.signature(function).parameters) - {"self", "cls"}


def audit_method(definitions, name):
    """Audit the first of `definitions`. The others, which it overrides, may document its parameters."""
    docstrings = list(filter(None, map(inspect.getdoc, definitions)))
    if not docstrings:
        yield f"{name} has no docstring"
        return
    # A sentence that quotes a parameter documents it as well as an entry does.
    documented = {
        *list_entries(text, "Parameters") | set(re.findall(r"`(\w+)`", text)) for text in docstrings
    }
    for parameter in sorted(list_parameters(definitions[0]) - documented):
        yield f"{name} does not document the parameter {parameter}"


def list_attributes(owner):
    """Return the names that the class `owner` defines, annotates or assigns on `self`."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(owner)))
    assigned = {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    }
    annotated = {ast.unparse(node.target) for node in tree.body[0].body if isinstance(node, ast.AnnAssign)}
    return {*vars(owner), *annotated, *assigned}


def audit_class(public_class):
    class_name = public_class.__name__
    if not public_class.__doc__:
        yield f"{class_name} has no docstring"
    package = public_class.__module__.split(".")[0]
    owners = [owner for owner in public_class.__mro__ if owner.__module__.split(".")[0] == package]
    documented = {
        *list_entries(inspect.cleandoc(owner.__doc__ or ""), "Parameters", "Attributes") for owner in owners
    }
    # A constructor that takes no documented parameter is internal: a function returns the instances.
    if parameters := list_entries(inspect.cleandoc(public_class.__doc__ or ""), "Parameters"):
        for parameter in sorted(list_parameters(public_class) ^ parameters):
            yield f"{class_name} and its docstring disagree on the parameter {parameter}"
    for name in sorted({*list_attributes(owner) for owner in owners} - documented):
        if name.startswith("_"):
            continue
        member = getattr(public_class, name, None)
        if inspect.isfunction(member) or inspect.ismethod(member):
            definitions = [getattr(owner, name) for owner in owners if name in vars(owner)]
            yield from audit_method(definitions, f"{class_name}.{name}")
        elif not (hasattr(member, "__get__") and inspect.getdoc(member)):
            yield f"{class_name}.{name} has no docstring and no entry under Attributes"


@pytest.mark.parametrize("export", list(list_exports(montecount)), ids=lambda export: export.__name__)
def test_export_is_documented(export):
    if inspect.isclass(export):
        assert list(audit_class(export)) == []
    else:
        assert list_entries(inspect.getdoc(export), "Parameters") == list_parameters(export)
        assert "\nReturns\n-------\n" in inspect.getdoc(export)


def test_audit_reports_each_kind_of_omission():
    class Incomplete:
        """A control.

        Parameters
        ----------
        size
            The only documented parameter.
        """

        limit = 1

        def __init__(self, size, depth):
            self.size, self.height = size, depth

        def reset(self): ...

        def scale(self, factor):
            """Multiply the size."""

    findings = list(audit_class(Incomplete))
    assert len(findings) == 5
    for finding, name in zip(findings, ["depth", "height", "limit", "reset", "factor"], strict=True):
        assert name in finding
