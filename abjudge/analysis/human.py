"""What blind votes say about the judge, and the win rate that people would give."""

from collections.abc import Iterator

import numpy as np

from abjudge.analysis import words
from abjudge.analysis.frame import experiment_of
from abjudge.result import Finding, HumanReview, Result
from abjudge.stats import agreement
from abjudge.store.database import Store
from abjudge.store.runs import Run

_VOTES = """SELECT v.arm, v.task, v.reviewer, v.score, p.score, j.judge, avg(j.margin) FROM votes v
    JOIN pairs p USING (run, task, subject, arm, repeat) LEFT JOIN judgments j USING (run, task, subject, arm, repeat)
    WHERE v.run = ? AND p.score IS NOT NULL GROUP BY v.arm, v.task, v.subject, v.repeat, v.reviewer, j.judge"""


def reviews(store: Store, run: Run, result: Result) -> list[HumanReview]:
    """Also gives each of the result's judges its agreement with the votes, from 20 of them on."""
    rows = store.rows(_VOTES, run.number)
    if not rows:
        return []
    tie = rubric.tie if (rubric := experiment_of(store, run).rubric) else 0
    for check in result.judges:
        own = np.array([(row[3], row[6]) for row in rows if row[5] == check.judge and row[6] is not None])
        if len(own) >= agreement.MIN_LABELS:
            people = np.sign(own[:, 0] - 0.5).astype(int)
            judge = (np.sign(own[:, 1]) * (np.abs(own[:, 1]) >= tie - 1e-9)).astype(int)
            check.human_agreement, check.human_kappa = float((people == judge).mean()), agreement.kappa(people, judge)
    votes = {row[:3]: row[3:5] for row in rows}
    return [
        _review(result, arm, {key: vote for key, vote in votes.items() if key[0] == arm})
        for arm in sorted({k[0] for k in votes})
    ]


def _review(result: Result, arm: str, votes: dict[tuple[str, int, str], tuple[float, float]]) -> HumanReview:
    _, task = np.unique([key[1] for key in votes], return_inverse=True)
    people, judge = np.array(list(votes.values())).T
    review = HumanReview(
        arm=arm, votes=len(votes), tasks=int(task.max()) + 1, reviewers=sorted({key[2] for key in votes})
    )
    row = result.comparison(arm)
    by_people, by_judge = (np.bincount(task, scores) / np.bincount(task) for scores in (people, judge))
    # Of all tasks, the estimate needs only the judge's mean and their number.
    if corrected := agreement.human_corrected(by_people, by_judge, np.full(row.judged_tasks, row.win_rate)):
        sides = [np.sign(scores - 0.5).astype(int) for scores in (people, judge)]
        review.agreement, review.kappa = float((sides[0] == sides[1]).mean()), agreement.kappa(*sides)
        review.corrected_win_rate, review.corrected_win_rate_ci = corrected.value, (corrected.low, corrected.high)
    return review


def findings(result: Result) -> Iterator[Finding]:
    for review in result.human:
        judged, bounds = result.comparison(review.arm).win_rate, review.corrected_win_rate_ci
        if bounds and judged is not None and not bounds[0] <= judged <= bounds[1]:
            yield Finding(
                kind="judge-disagreement",
                message=f"Corrected by {review.votes} blind votes, the win rate of {review.arm} is"
                f" {words.share_with_range(review.corrected_win_rate, bounds)}, not the"
                f" judge's {words.percent(judged)}.",
                next_step="Trust the corrected figure, and put what people value into the rubric.",
            )
