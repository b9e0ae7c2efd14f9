"""A correction to a model's log twists, trained on the genealogy of a pilot run.

The correction is linear in the model's features, with separate coefficients for each phase of the pass.
Any correction leaves the beam unbiased; an accurate one spends the width on the states with most mass.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from montecount.numerics.arrays import FloatRows, Floats

_PHASE_COUNT = 10
_NEWTON_ITERATION_COUNT = 3
_SMOOTHNESS_PENALTY = 500  # On the difference between adjacent phases, in effective states.
_PROXIMITY_PENALTY = 15  # On the change from the previous coefficients, in effective states.
_RIDGE = 0.003  # Relative to each feature's variance.
_MAX_NEWTON_STEP = 1.0  # In standard deviations of the correction.
_MIN_BATCH_FRACTION = 1e-6  # Of the total. Batches with less mass are ignored.


class TrainingBatch(NamedTuple):
    """The states at one step, and the fraction of the total that passed through each."""

    step: int
    log_priorities: Floats  # Without the correction.
    features: FloatRows
    fractions: Floats


@dataclass(frozen=True, eq=False)
class TwistModel:
    step_count: int
    coefficients: FloatRows  # One row per phase.

    @classmethod
    def from_coefficients(cls, step_count: int, coefficients: tuple[float, ...]) -> TwistModel:
        """Return a model with the same `coefficients` in every phase."""
        return cls(step_count, np.tile(np.array(coefficients, float), (_PHASE_COUNT, 1)))

    def compute_corrections(self, step: int, features: FloatRows) -> Floats:
        return np.einsum("sf,f->s", features, self.coefficients[step * _PHASE_COUNT // self.step_count])

    def fit_batches(self, batches: list[TrainingBatch]) -> TwistModel:
        """Return a model fitted by Newton's method to the likelihood of the states that solutions visit.

        The fractions are noisy, so each phase is regularized toward its neighbors and its previous value.
        """
        feature_count = self.coefficients.shape[1]
        differences = np.diff(np.eye(_PHASE_COUNT), axis=0)
        coefficients = self.coefficients.copy()
        batches = [batch for batch in batches if batch.fractions.sum() > _MIN_BATCH_FRACTION]
        for _ in range(_NEWTON_ITERATION_COUNT if batches else 0):
            gradient = np.zeros((_PHASE_COUNT, feature_count))
            hessian = np.zeros((_PHASE_COUNT, feature_count, _PHASE_COUNT, feature_count))
            effective_sizes = np.full(_PHASE_COUNT, 1e-9)
            for step, log_priorities, features, fractions in batches:
                phase = step * _PHASE_COUNT // self.step_count
                logits = log_priorities + features @ coefficients[phase]
                probabilities = np.exp(logits - logits.max())
                probabilities /= probabilities.sum()
                centered = features - probabilities @ features
                effective_size = fractions.sum() ** 3 / (fractions @ fractions)
                gradient[phase] += effective_size * (fractions / fractions.sum()) @ centered
                hessian[phase, :, phase] += effective_size * (centered.T * probabilities) @ centered
                effective_sizes[phase] += effective_size
            covariance = np.einsum("pfpg->fg", hessian) / effective_sizes.sum()
            covariance += np.diag(_RIDGE * covariance.diagonal() + 1e-6)
            smoothness = np.kron(_SMOOTHNESS_PENALTY * differences.T @ differences, covariance)
            proximity = np.kron(_PROXIMITY_PENALTY * np.eye(_PHASE_COUNT), covariance)
            change = coefficients.ravel() - self.coefficients.ravel()
            penalized_gradient = gradient.ravel() - smoothness @ coefficients.ravel() - proximity @ change
            penalized_hessian = hessian.reshape(proximity.shape) + smoothness + proximity
            update = np.linalg.solve(penalized_hessian, penalized_gradient).reshape(
                _PHASE_COUNT, feature_count
            )
            update_norms = np.sqrt(np.einsum("pf,fg,pg->p", update, covariance, update))
            coefficients += update / np.maximum(1, update_norms / _MAX_NEWTON_STEP)[:, None]
        return TwistModel(self.step_count, coefficients)
