"""A placebo arm: a prompt as long as the real one that says nothing useful."""

from itertools import cycle

import numpy as np

from abjudge.analysis.comparisons import measure
from abjudge.experiment.arms import CONTROL, Arm
from abjudge.result import ALL, TARGET, Comparison, Result
from abjudge.stats import planning
from abjudge.store.ledger import Draws
from abjudge.studies.run import Margins
from abjudge.studies.sections import Sections, slot_of
from abjudge.studies.session import Session
from abjudge.studies.source_run import SourceRun

_FEWEST_TASKS = 30
_FILLER = (
    "What follows this introduction is a message from a person.",
    "The message is made of words, and the words stand in the order in which they were written.",
    "Some messages are long and some are short, and many are somewhere in between.",
    "This one was written at some time of day, on some kind of device.",
    "It has a beginning, which comes first, and an end, which comes last.",
    "A message is commonly followed by a reply, which is likewise made of words.",
    "People have been sending messages for a long time, by many different means.",
    "Text is usually divided into sentences, and sentences are often gathered into paragraphs.",
    "This introduction is a piece of text of that sort.",
    "It is placed ahead of the message, so the message comes after it.",
    "Once the introduction is over, there will be no more of it.",
    "Until then it goes on in much the same way as before.",
)


def placebo_for(source: SourceRun) -> Arm | None:
    """None where the arm's prompt is not clearly longer than the control's, so that length cannot be its edge."""
    arm, control = source.experiment.arms[source.arm], source.experiment.arms[CONTROL]
    if not (slot := slot_of(arm, control)):
        return None
    sections = Sections.of(real := getattr(arm, slot))
    base = getattr(control, slot) or sections.joined(sections.pinned)
    if len(real) < 1.5 * len(base):
        return None
    filler, sentences = "", cycle(_FILLER)
    while len(filler) + len(base) < len(real) - 40 or not filler:
        filler += f"{next(sentences)} "
    return arm.reworded(**{slot: f"{filler.strip()}\n\n{base}".strip()})


def tasks_for(source: SourceRun) -> int:
    """Enough to tell the prompt from a placebo that does nothing, with room to spare."""
    return max(_FEWEST_TASKS, 2 * planning.tasks_needed(source.row.margin or 0, source.spread))


async def run_placebo(
    session: Session, source: SourceRun, arm: Arm, draws: Draws
) -> tuple[Result, Comparison, Comparison]:
    """The run, the placebo against the control, and the prompt's margins less the placebo's."""
    name = source.free_name("placebo")
    experiment = source.against_control(**{name: arm})
    setup, seats = source.narrowed(experiment, source.targets[: tasks_for(source)])
    async with session.job(setup, "placebo", parent=source.run.id, seats=seats) as job:
        seen = Margins(experiment, len(seats))
        await job.play("Trying a placebo", job.record, seen, draws=draws)
    result, gaps = session.result(job.run), seen.margins[source.arm] - seen.margins[name]
    over = measure(gaps, (np.sign(gaps) + 1) / 2, experiment.delta, arm=source.arm, subject=ALL, scope=TARGET)
    return result, result.comparison(name), over
