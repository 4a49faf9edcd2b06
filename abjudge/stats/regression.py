"""Least squares with errors that allow each task its own variance (HC3: MacKinnon and White 1985)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from abjudge.stats.distributions import f_p_value
from abjudge.stats.estimates import MIN_SQUARES, Array, Estimate, t_estimate

_TOLERANCE = 1e-7


@dataclass(frozen=True)
class Design:
    """Predictors in an orthonormal basis, so that redundant columns need no special case."""

    basis: Array  # tasks by rank
    axes: Array  # columns by rank
    scales: Array  # rank
    slack: Array  # per task, one less its leverage

    @classmethod
    def of(cls, columns: Array, absorbed_leverage: Array | float = 0.0) -> "Design":
        """Where group means were subtracted from the columns, `absorbed_leverage` is one over group size."""
        squares, axes = np.linalg.eigh(columns.T @ columns)
        spanned = squares > _TOLERANCE
        axes, scales = axes[:, spanned], np.sqrt(squares[spanned])
        basis = columns @ (axes / scales)
        return cls(basis, axes, scales, 1 - absorbed_leverage - np.square(basis).sum(axis=1))

    @property
    def rank(self) -> int:
        return len(self.scales)

    @property
    def checkable(self) -> NDArray[np.bool_]:
        """False for a task that the model fits exactly whatever its value, so that its noise cannot be seen."""
        return self.slack > _TOLERANCE


class Fit:
    """A regression on a design whose tasks are all checkable.

    Degrees of freedom count the tasks that a contrast really rests on (after Satterthwaite 1946): two
    tasks set against a hundred get about one, where the usual count would make their noise look like a finding.
    """

    def __init__(self, y: Array, design: Design) -> None:
        self._design = design
        self._coefficients = design.basis.T @ y
        residuals = y - design.basis @ self._coefficients
        self._residual_df = float(design.slack.sum())
        self._pooled_variance = max(float(residuals @ residuals), MIN_SQUARES) / self._residual_df
        scores = design.basis * (residuals / design.slack)[:, None]
        variances, self._directions = np.linalg.eigh(scores.T @ scores)
        self._variances = np.maximum(variances, MIN_SQUARES / self._residual_df)

    def contrast(self, weights: Array, alpha: float) -> Estimate | None:
        """A weighted sum of the columns' coefficients. None where the data cannot identify it."""
        design = self._design
        along_axes = weights @ design.axes
        if np.abs(design.axes @ along_axes - weights).max() > math.sqrt(_TOLERANCE):
            return None
        in_basis = along_axes / design.scales
        se = math.sqrt(np.square(in_basis @ self._directions) @ self._variances)
        influence = np.square(design.basis @ in_basis)
        df = self._degrees_of_freedom(influence / influence.sum())
        return t_estimate(float(in_basis @ self._coefficients), se, df, alpha)

    def joint_p(self) -> float:
        """Wald test that no column matters.

        Given many columns that each rest on a few tasks, Wald finds whichever happened to vary least. So
        with more than one, the ordinary F test, which pools the variance, must agree: p is the larger.
        """
        design, rank = self._design, self._design.rank
        wald = float((np.square(self._coefficients @ self._directions) / self._variances).sum())
        robust = f_p_value(wald / rank, rank, rank * self._degrees_of_freedom(np.square(design.basis).sum(axis=1)))
        if rank == 1:
            return robust
        explained = float(self._coefficients @ self._coefficients) / rank
        return max(robust, f_p_value(explained / self._pooled_variance, rank, self._residual_df))

    def _degrees_of_freedom(self, influence: Array) -> float:
        return max(1.0, 1 / float((np.square(influence) / self._design.slack).sum()))
