"""A problem that is neither a CNF nor a DNF gets `assume`, `show` and `marginals` through the protocol."""

import pytest

import montecount as mc


class OrGate(mc.NamedVariableProblem):
    """The inputs that satisfy an OR gate, counted through an encoding to CNF."""

    engines = mc.CNF.engines
    supports_sampling = True
    variables = property(lambda self: self.encoding.variables)
    names = property(lambda self: self.encoding.names)
    show = property(lambda self: self.encoding.show)

    def __init__(self, encoding=None):
        self.encoding = encoding or mc.CNF([["a", "b", "c"]])

    def assuming(self, literals):
        return OrGate(self.encoding.assuming(literals))

    def showing(self, variables):
        return OrGate(self.encoding.showing(variables))

    def create_plan(self, request):
        return self.encoding.create_plan(request)


def test_conditions_apply_to_a_subclass():
    assert mc.count(OrGate(), assume="-a", workers=1) == 3
    assert mc.count(OrGate(), assume="-a", show=["b"], workers=1) == 2


def test_marginals_accept_a_subclass():
    assert mc.marginals(OrGate(), assume="-a", workers=1)["b"].probability == pytest.approx(2 / 3)


def test_problem_without_variables_is_rejected():
    with pytest.raises(mc.InputError, match="assume and show"):
        mc.count(mc.Walks(3), assume=[1], workers=1)
    with pytest.raises(TypeError, match="named variables"):
        mc.marginals(mc.Walks(3))
