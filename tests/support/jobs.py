"""Step functions for jobs. A child process can import them, unlike those of a test module."""

from montecount.core.method import MethodAbortedError


def call_function(function, *arguments):
    yield 0.0
    return function(*arguments)


def abort_job():
    yield 0.0
    raise MethodAbortedError("no budget")
