"""Selection of the rare-event methods that apply to a model."""

from collections.abc import Iterator

from montecount.core.method import Method
from montecount.core.plan import PlanRequest, RareEventParameters
from montecount.engines.rare_event.cross_entropy import CrossEntropyMethod
from montecount.engines.rare_event.distributions import Bernoulli, Family
from montecount.engines.rare_event.importance import ImportanceSampling
from montecount.engines.rare_event.model import RareEventModel
from montecount.engines.rare_event.splitting import MultilevelSplitting


def create_rare_event_methods(model: RareEventModel, request: PlanRequest) -> Iterator[Method]:
    """Yield the methods for `model`. `request.parameters` apply to the requested one, or under "auto" all."""

    def get_parameters(engine: str) -> RareEventParameters:
        return request.parameters if request.method in ("auto", engine) else RareEventParameters()

    yield ImportanceSampling(model, None, get_parameters("crude").samples)
    if isinstance(model.distribution, Family):
        for engine in ("ce", "pme"):
            yield CrossEntropyMethod(model, engine, get_parameters(engine), request.method == engine)
    if isinstance(model.distribution, Bernoulli) and model.blocks is not None:
        yield CrossEntropyMethod(model, "blocks", get_parameters("pme"), request.method == "pme")
    for engine in ("splitting", "minxent"):
        yield MultilevelSplitting(model, engine, get_parameters(engine))
