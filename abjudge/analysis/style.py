"""Headings and phrases that mark one subject's treatment answers, and so may tell a judge which arm is which."""

import re
from collections import Counter
from collections.abc import Iterator

from abjudge.analysis.frame import Frame
from abjudge.result import Signature
from abjudge.stats.contrasts import sign_test

_TASKS = 150  # the first in the seeded order: a signature is common, or it is none
_EDGE = 3000  # characters read at each end of an answer
_RISE = 0.2  # the least gap between the shares of answers that hold it
_SHOWN, _LONGEST = 5, 12
_HEADING = re.compile(
    r"^[ \t]*+(?:#{1,6}[ \t]+([^\n]{2,60})$"  # ## Risks
    r"|(?:[-*]|\d+\.)?[ \t]*\*\*([^*\n]{2,60})\*\*"  # - **Risks**
    r"|([^\W\d_][^\n.:!?]{1,40}):(?=\s))",  # Risks:
    re.MULTILINE,
)
# Chinese and Japanese have no spaces, so there a character stands for a word.
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\d_\u3040-\u30ff\u4e00-\u9fff]+(?:['’][a-z]+)?")
_TEXT = f"""SELECT task, CASE WHEN length(t) > {2 * _EDGE} THEN substr(t, 1, {_EDGE}) || char(10) || substr(t, -{_EDGE})
    ELSE t END FROM (SELECT task, coalesce(a.text, c.text) AS t FROM answers a LEFT JOIN calls c ON c.id = a.call
    WHERE a.run = ? AND task < {_TASKS} AND subject = ? AND arm = ? AND repeat = 0) WHERE t IS NOT NULL"""

Feature = tuple[str, ...]  # three words, or a heading alone


def signatures(frame: Frame, alpha: float) -> Iterator[Signature]:
    experiment = frame.experiment
    for subject in frame.subjects if experiment.treatments else ():
        controls = {
            task: _features(text) for task, text in frame.store.rows(_TEXT, frame.run.number, subject, "control")
        }
        for arm in experiment.treatments:
            texts = {
                task: text for task, text in frame.store.rows(_TEXT, frame.run.number, subject, arm) if task in controls
            }
            pairs = [(controls[task], _features(text), text) for task, text in texts.items()]
            level = alpha / (len(frame.subjects) * len(experiment.treatments))
            prompt = f" {' '.join(_words(experiment.arms[arm].text))} "
            for phrase, feature in list(_phrases(pairs, level).items())[:_SHOWN]:
                yield Signature(
                    arm=arm,
                    subject=subject,
                    phrase=phrase,
                    heading=len(feature) == 1,
                    echoes_prompt=f" {' '.join(_words(phrase))} " in prompt,
                    treatment=sum(feature in treatment for _, treatment, _ in pairs),
                    control=sum(feature in control for control, _, _ in pairs),
                    answers=len(pairs),
                )


def _phrases(pairs: list[tuple[set[Feature], set[Feature], str]], level: float) -> dict[str, Feature]:
    """The telling phrases, headings first, each with the feature that it grew from."""
    gained = Counter(feature for control, treatment, _ in pairs for feature in treatment - control)
    lost = Counter(feature for control, treatment, _ in pairs for feature in control - treatment)
    least = max(6, _RISE * len(pairs))
    # Only a feature that differs often enough could pass, so only those count as tests (after Tarone 1990).
    testable = [feature for feature, count in (gained + lost).items() if count >= least]
    telling = {
        f for f in testable if gained[f] - lost[f] >= least and sign_test(gained[f], lost[f]) < level / len(testable)
    }
    found: dict[str, Feature] = {}
    for feature in sorted(telling, key=lambda f: (len(f), lost[f] - gained[f], f)):
        if len(found) >= _SHOWN or any(" ".join(feature) in " ".join(_words(phrase)) for phrase in found):
            continue
        example = next(text for _, treatment, text in pairs if feature in treatment)
        if len(feature) == 1:
            found[next(h for h in _headings(example) if " ".join(_words(h)) == feature[0])] = feature
            continue
        words = next(words for words in map(_words, example.split("\n")) if feature in _trigrams(words))
        trigrams = _trigrams(words)
        start = end = trigrams.index(feature)
        while start and trigrams[start - 1] in telling:
            start -= 1
        while end + 1 < len(trigrams) and trigrams[end + 1] in telling:
            end += 1
        found.setdefault(" ".join(words[start : end + 3][:_LONGEST]), feature)
    return found


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _trigrams(words: list[str]) -> list[Feature]:
    return list(zip(words, words[1:], words[2:], strict=False))


def _headings(text: str) -> list[str]:
    return ["".join(groups).strip(" \t#*:") for groups in _HEADING.findall(text)]


def _features(text: str) -> set[Feature]:
    headings: set[Feature] = {(" ".join(words),) for heading in _headings(text) if (words := _words(heading))}
    return headings.union(*(_trigrams(_words(line)) for line in text.split("\n")))
