"""The job that the floor and the peers do: two answers, then one verdict on the pair in a seeded order.

Each script is run in a folder that holds tasks.jsonl, and prints the number of tasks that got a verdict.
"""

import json
from pathlib import Path
from random import Random

SUBJECT, JUDGE, CONCURRENCY = "gpt-6-luna", "claude-sonnet-5-6", 100
PROMPT = "Before you answer, weigh what could follow from it, and mention only what matters."
_MARKS = '{"correctness": 1-10, "helpfulness": 1-10, "clarity": 1-10, "focus": 1-10, "phantom": true or false}'
BRIEF = (
    "You assess two responses to a task. Score each on each dimension, as an integer from 1 (worst) to 10 (best)."
    f' Reply with one JSON object and nothing else: {{"justification": "a sentence", "a": {_MARKS}, "b": {_MARKS}}}'
)


def tasks():
    return [json.loads(line)["input"] for line in Path("tasks.jsonl").read_text("utf-8").splitlines()]


def treated(task):
    return f"{PROMPT}\n\n{task}"


def swapped(task):
    return Random(task).random() < 0.5


def pair(task, control, treatment):
    a, b = (treatment, control) if swapped(task) else (control, treatment)
    return f"Task:\n{task}\n\n<response-a-0>\n{a}\n</response-a-0>\n\n<response-b-0>\n{b}\n</response-b-0>"


def margin(task, reply):
    """Raises ValueError on an unreadable verdict."""
    verdict = json.loads(reply)
    difference = sum(verdict["b"].values()) - sum(verdict["a"].values())
    return -difference if swapped(task) else difference
