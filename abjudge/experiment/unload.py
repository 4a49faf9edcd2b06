"""The reverse of loading: a Setup as files to edit, which load as the same experiment."""

import json
import re
from typing import Any

import tomli_w

from abjudge.experiment.arms import CONTROL
from abjudge.experiment.experiment import Setup
from abjudge.experiment.spec import Method
from abjudge.experiment.task import Task
from abjudge.models.types import Model


def files(setup: Setup, name: str) -> dict[str, str]:
    """By path relative to the experiment file, which is called `name`."""
    experiment, home = setup.experiment, f"{name.removesuffix('.toml')}-files"
    rows = (json.dumps(_row(task), ensure_ascii=False) + "\n" for task in sorted(setup.tasks, key=lambda task: task.id))
    found = {f"{home}/tasks.jsonl": "".join(rows)}
    table: dict[str, Any] = {"name": experiment.name, "tasks": list(found)}
    table |= experiment.model_dump(include=set(Method.model_fields), exclude_defaults=True)
    if experiment.rubric:
        table["rubric"] = f"{home}/rubric.toml"
        found[table["rubric"]] = tomli_w.dumps(experiment.rubric.model_dump(exclude_none=True))
    if experiment.judge_context:
        table["judge_context_file"] = f"{home}/judge-context.md"
        found[table["judge_context_file"]] = experiment.judge_context + "\n"

    models = {name: _settings(model) for name, model in experiment.models.items()}
    for subject in experiment.subjects:  # a setting that some arm does without is left to the arms
        for arm in experiment.arms.values():
            if (model := arm.models[subject]).id == subject:
                models[subject] = {key: value for key, value in models[subject].items() if key in _settings(model)}
    table["arms"] = {}
    for number, (label, arm) in enumerate(experiment.arms.items()):
        own = arm.model_dump(include={"vars", "notes", "column", "pin"}, exclude_defaults=True)
        for slot in ("system", "prepend", "template"):
            if text := getattr(arm, slot):
                own[f"{slot}_file"] = (
                    f"{home}/{label if re.fullmatch(r'[a-z0-9_-]+', label) else f'arm{number}'}-{slot}.md"
                )
                found[own[f"{slot}_file"]] = text + "\n"
        for subject, model in arm.models.items():
            usual = models.get(model.id, {})
            own |= {key: value for key, value in _settings(model).items() if usual.get(key) != value}
            own |= {"model": model.id} if model.id != subject else {}
        if own or label != CONTROL or not experiment.compare:
            table["arms"][label] = own
    graders = {
        label: {"vars": grader.vars}
        | ({"function": grader.function} if grader.function else {"prompt": grader.prompt})
        | ({"model": grader.models[0]} if len(grader.models) == 1 else {})
        for label, grader in experiment.graders.items()
    }
    table |= {"graders": graders, "models": {name: settings for name, settings in models.items() if settings}}
    return {
        name: tomli_w.dumps({key: value for key, value in table.items() if value != {}}, multiline_strings=True)
    } | found


def _settings(model: Model) -> dict[str, Any]:
    settings = model.model_dump(exclude={"id"}, exclude_none=True)
    return {key: value for key, value in settings.items() if (key, value) != ("concurrency", 100)}


def _row(task: Task) -> dict[str, Any]:
    row = task.stored()
    turns, history = list(row.pop("turns", ())), list(row.pop("history", ()))
    if history:
        row["input"] = [*history, *({"role": "user", "content": turn} for turn in turns)]
    elif turns:
        row |= {"turns": turns} if len(turns) > 1 else {"input": turns[0]}
    extras: dict[str, Any] = row.pop("checks", {}) | row.pop("columns", {}) | dict.fromkeys(row.pop("blank", ()), "")
    return extras | row
