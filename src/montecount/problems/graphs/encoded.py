"""The base class of graph problems that are counted through a CNF encoding."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from montecount.core.job import Job, Steps
from montecount.core.plan import CountingPlan, PlanRequest, PreprocessingStep
from montecount.core.sampler import SolutionReconstructor
from montecount.problems.cnf.problem import CNF
from montecount.problems.graphs.base import GraphProblem


class EncodedGraphProblem(GraphProblem):
    engines: ClassVar[tuple[str, ...]] = CNF.engines

    @abstractmethod
    def to_cnf(self) -> CNF:
        """Return a formula with one model for each solution."""

    @cached_property
    def _formula(self) -> CNF:
        return self.to_cnf()

    def create_plan(self, request: PlanRequest) -> Steps[CountingPlan | PreprocessingStep]:
        def finalize_plan(plan: CountingPlan) -> CountingPlan:
            if plan.reconstructor and request.is_sampling:
                reconstructor = _DecodingReconstructor(
                    self._graph.names, plan.reconstructor, self._decode_models
                )
                return replace(plan, reconstructor=reconstructor)
            return self._add_graph_methods(plan)

        return _map_plan((yield from self._formula.create_plan(request)), finalize_plan)

    def _decode_models(self, models: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return models

    def _add_graph_methods(self, plan: CountingPlan) -> CountingPlan:
        return plan

    def get_external_counter(self, command: Sequence[str] | None) -> tuple[str, Job] | None:
        return self._formula.get_external_counter(command)


def _map_plan(
    step: CountingPlan | PreprocessingStep, transform: Callable[[CountingPlan], CountingPlan]
) -> CountingPlan | PreprocessingStep:
    """Apply `transform` to the plan that `step` produces in the end."""
    if isinstance(step, CountingPlan):
        return transform(step)

    def resume_planning(value: Any) -> Steps[CountingPlan | PreprocessingStep]:
        return _map_plan((yield from step.continue_planning(value)), transform)

    return replace(step, continue_planning=resume_planning)


@dataclass(frozen=True, eq=False)
class _DecodingReconstructor(SolutionReconstructor):
    """Reconstructs the formula's models, and decodes them to solutions of the graph problem."""

    columns: Sequence[Hashable]
    model_reconstructor: SolutionReconstructor
    decode_models: Callable[[np.ndarray, np.random.Generator], np.ndarray]

    def reconstruct_solutions(
        self, component_rows: list[np.ndarray], size: int, rng: np.random.Generator
    ) -> Steps[np.ndarray]:
        return self.decode_models(
            (yield from self.model_reconstructor.reconstruct_solutions(component_rows, size, rng)), rng
        )
