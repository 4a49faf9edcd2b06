"""Quantiles and tail areas, on scipy.special alone because scipy.stats is slow to import."""

import math
from collections.abc import Callable

from scipy import special

# SciPy's noncentral t slows down as t grows and ends in NaN; from here the closed form is within 0.01 of it at 95%.
_LARGE_T = 30.0


def z_critical(alpha: float) -> float:
    """The standard normal value exceeded in either direction with probability `alpha`."""
    return -float(special.ndtri(alpha / 2))


def z_p_value(z: float) -> float:
    """Two-sided p of a standard normal statistic."""
    return math.erfc(abs(z) / math.sqrt(2))


def t_critical(df: float, alpha: float) -> float:
    """The Student t value exceeded in either direction with probability `alpha`."""
    return -float(special.stdtrit(df, alpha / 2))


def t_p_value(t: float, df: float) -> float:
    """Two-sided p of a Student t statistic."""
    return 2 * float(special.stdtr(df, -abs(t)))


def f_p_value(f: float, df_between: float, df_within: float) -> float:
    """Upper tail area of an F statistic."""
    return float(special.fdtrc(df_between, df_within, f))


def noncentrality(t: float, df: int, below: float) -> float:
    """The noncentrality at which a t statistic falls below `t` with probability `below`."""
    if t < 0:
        return -noncentrality(-t, df, 1 - below)
    if t < _LARGE_T:
        return float(special.nctdtrinc(df, below, t))
    # The answer is a quantile of t·S + Z, with S a scaled chi and Z normal. Add their distances from
    # their medians in quadrature (Zou and Donner 2008).
    median, quantile = (t * math.sqrt(special.chdtri(df, tail) / df) for tail in (0.5, below))
    return median + math.copysign(math.hypot(quantile - median, special.ndtri(below)), 0.5 - below)


def solve(rising: Callable[[float], float], target: float, low: float, high: float) -> float:
    """Where an increasing function reaches `target`, by bisection; the nearer end if it never does."""
    for _ in range(50):
        middle = (low + high) / 2
        if rising(middle) < target:
            low = middle
        else:
            high = middle
    return (low + high) / 2
