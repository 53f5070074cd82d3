"""Comparisons with the control, as a posterior gives them."""

import numpy as np

from ...agents.decisions.comparison import Comparison
from ..model.posterior import Lift


def lifts(comparison: Comparison, control: int) -> list[list[Lift | None]]:
    """Takes (rows, arms)."""
    figures = np.stack(comparison.lift(), -2)  # a list for each lift would keep the garbage collector busy
    known = np.where(np.isfinite(figures), figures, None).tolist()  # type: ignore[call-overload]
    return [[None if arm == control else lift for arm, lift in enumerate(map(Lift, *row))] for row in known]
