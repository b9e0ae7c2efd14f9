"""The seeded run that the tests of checkpoints, limits and clusters compare."""

from unittest import mock

import montecount as mc
from montecount.checkpoint import format_v1 as checkpoints

FORMULA = mc.CNF.random(3, 150, 450, seed=1)
OPTIONS = {"seed": 3, "exact": False, "workers": 1}


def get_answer(result):
    """Return the fields that a seed determines."""
    return result.status, result.log10, result.log10_low, result.log10_high, result.seed


def count_until_opened(problem, path, **options):
    """Interrupt the count once it has read the checkpoint, before any round."""
    with mock.patch.object(checkpoints.Checkpoint, "check_plan", side_effect=KeyboardInterrupt):
        return mc.count(problem, checkpoint=path, **OPTIONS | options)
