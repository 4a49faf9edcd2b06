"""Whether an experiment's parts fit one another and its tasks. Checked before anything is spent."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from abjudge.errors import InputError, suggest
from abjudge.experiment.experiment import Experiment
from abjudge.experiment.graders import is_output
from abjudge.experiment.task import Task, column_key
from abjudge.experiment.tasks import parse_checks
from abjudge.experiment.template import variables
from abjudge.models.families import family
from abjudge.models.registry import PROVIDERS
from abjudge.models.types import Model


def model_problems(models: Sequence[Model]) -> Iterator[str]:
    for model in models:
        if not model.name:
            yield f'"{model.id}" is not a model. Write provider/name, such as "openai/{model.id.strip("/")}".'
        elif model.provider not in PROVIDERS:
            yield f'"{model.id}" has an unknown provider. {suggest(model.provider, PROVIDERS)}'
        # A run stores its settings, so none of them may hold a key.
        if model.api_key_env and not re.fullmatch(r"[A-Za-z_]\w{0,63}", model.api_key_env):
            yield f'api_key_env of "{model.id}" must be the name of a variable, such as "MY_API_KEY", not the key.'
        if model.base_url and ("@" in (url := urlsplit(model.base_url)).netloc or "key=" in url.query.lower()):
            yield f'base_url of "{model.id}" holds a credential. Put it in a variable, and name that in api_key_env.'


def problems(experiment: Experiment, tasks: Sequence[Task], place: str) -> list[str]:
    found = [*control_problems(experiment, tasks), *_families(experiment), *_arms(experiment, tasks)]
    found += _variables(experiment, tasks)
    try:
        checks = parse_checks(experiment.checks, "[checks]")
        if not experiment.refusal and any(c.refuse is not None for c in [checks, *(task.checks for task in tasks)]):
            found.append('the refuse check needs the exact sentence. Add refusal = "..." above the first [table].')
    except InputError as error:
        found += error.problems
    return [f"{place}: {problem}" for problem in found]


def control_problems(experiment: Experiment, tasks: Sequence[Task]) -> Iterator[str]:
    categories = sorted({task.category for task in tasks})
    folded = {category.casefold() for category in categories}
    for name in experiment.negative_controls:
        if name.strip().casefold() not in folded:
            yield f'negative_controls names "{name}", but no task has that category. {suggest(name, categories)}'
    if all(experiment.is_negative_control(category) for category in categories):
        yield "every task is a negative control. Add tasks that the prompt should help with."


def _families(experiment: Experiment) -> Iterator[str]:
    panels = {"judges": experiment.judges} | {f"[graders.{n}]": g.models for n, g in experiment.graders.items()}
    if not (graders := [experiment.models[name] for panel in panels.values() for name in panel]):
        return
    answering = [model for arm in experiment.arms.values() for model in arm.models.values()]
    if unknown := sorted({model.id for model in [*answering, *graders] if family(model) is None}):
        for name in unknown:
            yield (
                f'the family of "{name}" is unknown, and a model must not be judged by its own.'
                f' Add family = "..." (such as "gpt", "claude" or "llama") under [models."{name}"].'
            )
        return
    for key, panel in panels.items():
        for subject in experiment.subjects:
            if panel and not experiment.outsiders(panel, subject):
                names = " and ".join(sorted({str(family(arm.models[subject])) for arm in experiment.arms.values()}))
                yield f'{key}: "{subject}" has no judge outside the {names} family. Add a model of another family.'


def _arms(experiment: Experiment, tasks: Sequence[Task]) -> Iterator[str]:
    for subject in experiment.subjects:
        if all(arm.models[subject].id != subject for arm in experiment.arms.values()):
            yield (
                f'no arm uses the subject "{subject}": each has its own model, or a saved one.'
                f' Set model = "{subject}" in an arm, or change subjects.'
            )
    for name, arm in experiment.arms.items():
        if arm.column:
            for task in tasks:
                if task.value(arm.column) is None:
                    yield (
                        f'[arms.{name}]: {_at(task)} has no column "{arm.column}". {suggest(arm.column, task.columns)}'
                    )
        elif not arm.template and not variables(arm.prepend):
            if bare := next((task for task in tasks if not task.turns), None):
                yield (
                    f'{_at(bare)} has no input for [arms.{name}]. Add one, or give the arm template = "{{{{column}}}}".'
                )
        elif arm.template and not arm.open_variables:
            yield f"[arms.{name}]: the template leaves the task out. Put {{{{input}}}} in it, or use prepend."


def _variables(experiment: Experiment, tasks: Sequence[Task]) -> Iterator[str]:
    mapped = experiment.columns
    needs = {(f"[arms.{n}]", v, mapped.get(v, v)) for n, arm in experiment.arms.items() for v in arm.open_variables}
    for name, grader in experiment.graders.items():
        needs |= {(f"[graders.{name}]", v, source) for v, source in grader.vars.items() if not is_output(source)}
    if rubric := experiment.rubric:
        needs |= {
            ("the rubric", v, mapped.get(v, v)) for v in variables(*rubric.dimensions.values(), *rubric.flags.values())
        }
    for user, variable, column in sorted(needs):
        if lacking := [task for task in tasks if task.value(column) is None]:
            others = f" (nor {len(lacking) - 1} more)" if len(lacking) > 1 else ""
            known = [name for name in lacking[0].columns if column_key(name) != column_key(column)]
            yield (
                f'{user} uses {{{{{variable}}}}}, but {_at(lacking[0])}{others} has no column "{column}".'
                f" {suggest(column, ['input', *known])} Map it in columns, give it a value in vars,"
                f" or write \\{{{{{variable}}}}} for the literal text."
            )


def _at(task: Task) -> str:
    return task.place or f'task "{task.id}"'
