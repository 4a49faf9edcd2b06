"""abjudge.toml and the files that it names become a Setup, or an error that lists every problem."""

import glob
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from abjudge.content import BUILTIN
from abjudge.errors import InputError, suggest
from abjudge.experiment import graders
from abjudge.experiment.arms import CONTROL, Arm, sampling
from abjudge.experiment.coherence import model_problems, problems
from abjudge.experiment.experiment import Experiment, Setup
from abjudge.experiment.files import read_text, read_toml
from abjudge.experiment.rubric import read_rubric
from abjudge.experiment.spec import DEFAULT_FILE, ArmTable, ExperimentFile, GraderTable, Method
from abjudge.experiment.task import Task, column_key
from abjudge.experiment.tasks import read_tasks
from abjudge.experiment.template import variables
from abjudge.experiment.validation import validated
from abjudge.experiment.versions import Versions
from abjudge.models import function
from abjudge.models.types import Model, Sampling, Settings


def load(file: str | Path | None = None) -> Setup:
    path = Path(file or DEFAULT_FILE)
    path = path / DEFAULT_FILE if path.is_dir() else path
    if not path.exists():
        raise InputError(f"{path}: no such file. Check the path, or write a starter with: abjudge init")
    return build(read_toml(path), path.parent, path)


def build(table: Mapping[str, Any], folder: Path, file: Path | None = None) -> Setup:
    """A Setup from the keys of an experiment file. Paths are relative to `folder`."""
    place = file or "The experiment"
    return _Loader(validated(ExperimentFile, table, place), folder, str(place)).setup(file)


def task_paths(patterns: list[str], folder: Path) -> list[Path]:
    paths: list[Path] = []
    for pattern in patterns:
        if pattern.startswith("builtin:"):
            banks, name = BUILTIN / "tasks", pattern.removeprefix("builtin:")
            if not (found := sorted(banks.glob(f"{name}.jsonl"))):
                known = sorted(path.stem for path in banks.glob("*.jsonl"))
                raise InputError(f'There is no built-in bank "{name}". {suggest(name, known)}')
        else:
            literal = folder / Path(pattern).expanduser()
            matches = [] if literal.exists() else glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
            # While a workbook is open, Excel keeps a lock file beside it.
            found = [folder / match for match in sorted(matches) if not Path(match).name.startswith("~$")] or [literal]
        paths += found
    return list(dict.fromkeys(paths))


def with_code(experiment: Experiment, folder: Path) -> Experiment:
    """The experiment, with the digests of its Python functions as their files stand now."""
    targets = {model.name for model in experiment.called() if model.provider == "python"}
    targets |= {grader.function for grader in experiment.graders.values() if grader.function}
    return experiment.varied(code={target: function.code_version(target, folder) for target in sorted(targets)})


class _Loader:
    def __init__(self, spec: ExperimentFile, folder: Path, place: str) -> None:
        self.spec, self.folder, self.place = spec, folder, place
        self.subjects = list(dict.fromkeys(spec.subjects))
        self.problems: list[str] = []
        self.notes: list[str] = []

    @contextmanager
    def _noting(self, where: str = "") -> Iterator[None]:
        """Keep going after a problem, so that the user hears of them all at once."""
        try:
            yield
        except InputError as error:
            self.problems += [f"{self.place}, {where}: {text}" if where else text for text in error.problems]

    def setup(self, file: Path | None) -> Setup:
        spec = self.spec
        parts: dict[str, Any] = {name: getattr(spec, name) for name in Method.model_fields}
        parts |= {"subjects": self.subjects, "judges": list(dict.fromkeys(spec.judges)), "arms": {}, "graders": {}}
        tasks: list[Task] = []
        with self._noting():
            tasks = self._tasks()
        with self._noting():
            rubric = read_rubric(spec.rubric, self.folder)
            parts["rubric"] = rubric if spec.judges else None
            if spec.judges and spec.rubric.endswith(".toml"):
                self.notes += rubric.unused_weights({task.category for task in tasks})
        with self._noting("judge_context_file"):
            parts["judge_context"] = self._text(None, spec.judge_context_file, "judge_context")
        tables = dict(spec.arms)
        # With only template variables there is no bare task for a control to send, so a lone arm is graded alone.
        alone = len(tables) == 1 and (CONTROL in tables or not any(task.turns for task in tasks))
        parts["compare"] = spec.compare and not alone
        if parts["compare"]:
            tables = {CONTROL: ArmTable()} | tables
        for name, table in tables.items():
            with self._noting(f"[arms.{name}]"):
                parts["arms"][name] = self._arm(table)
        for name, grader in spec.graders.items():
            with self._noting(f"[graders.{name}]"):
                parts["graders"][name] = self._grader(name, grader)
        named = [*spec.subjects, *spec.judges, spec.writer, *(grader.model for grader in spec.graders.values())]
        models = {name: self._model(name) for name in named if name}
        answering = [model for arm in parts["arms"].values() for model in arm.models.values()]
        self.problems += [f"{self.place}: {text}" for text in model_problems([*models.values(), *answering])]
        self._raise()
        for name in spec.models.keys() - models.keys() - {model.id for model in answering}:
            self.notes.append(f'[models."{name}"] is not used: no subject, judge or arm names that model.')

        name = spec.name or (file.stem if file and file.name != DEFAULT_FILE else self.folder.resolve().name)
        shown = self._judge_columns(parts["arms"], tasks)
        experiment = Experiment(**parts, name=name, models=models, judge_columns=shown)
        self.problems += problems(experiment, tasks, self.place)
        with self._noting():
            experiment = with_code(experiment, self.folder)
        self._raise()
        return Setup(experiment, tasks, self.folder, file, self.notes)

    def _raise(self) -> None:
        if self.problems:
            raise InputError(*dict.fromkeys(self.problems))

    def _tasks(self) -> list[Task]:
        if self.spec.tasks_version:
            tasks = list(Versions(self.folder).tasks(self.spec.tasks_version))
        else:
            files = read_tasks(task_paths(self.spec.tasks, self.folder))
            tasks, self.notes = files.tasks, self.notes + files.notes
        for column, values in self.spec.where.items():
            wanted = {value.strip().casefold() for value in values}
            cells = [task.value(column) for task in tasks]
            tasks = [t for t, cell in zip(tasks, cells, strict=True) if (cell or "").strip().casefold() in wanted]
            if not tasks:
                seen = sorted({cell for cell in cells if cell})
                hint = suggest("".join(values[:1]), seen) if seen else "No task has that column."
                raise InputError(f"{self.place}: where.{column} = {values} leaves no task. {hint}")
        return tasks

    def _text(self, inline: str | None, file: str | None, key: str) -> str:
        if file is None:
            return (inline or "").strip()
        if inline is not None:
            raise InputError(f"{key} and {key}_file are both set. Keep one.")
        if not (text := read_text(self.folder / file).strip()):
            raise InputError(f"{self.folder / file} is empty. Write the text in it, or remove {key}_file.")
        return text

    def _model(self, name: str, **overrides: Any) -> Model:
        settings = self.spec.models[name].model_dump(exclude_none=True) if name in self.spec.models else {}
        return Model.model_validate({"id": name, "concurrency": self.spec.concurrency} | settings | overrides)

    def _arm(self, table: ArmTable) -> Arm:
        words: dict[str, Any] = {
            key: text
            for key in ("system", "prepend", "template")
            if (text := self._text(getattr(table, key), getattr(table, f"{key}_file"), key))
        }
        if table.column and (words or table.prompt):
            raise InputError("an arm that takes its answers from a column sends no prompt. Remove one or the other.")
        settings = table.model_dump(include=set(Settings.model_fields), exclude_none=True)
        model, values, notes, label = table.model, self.spec.vars, table.notes, None
        if table.prompt:
            saved = Versions(self.folder).get(table.prompt)
            label = None if words else saved.label
            words = {key: getattr(saved, key) for key in ("system", "prepend", "template")} | words
            values, notes = values | saved.vars, saved.notes | notes
            if saved.model and not model and len(self.subjects) == 1:
                # A saved version is whole: a setting that it left out stays out, whatever [models] says today.
                model, settings = saved.model, dict.fromkeys(Sampling.model_fields) | sampling(saved) | settings
            else:
                settings = sampling(saved) | settings
        used = variables(*words.values())
        return Arm(
            **words,
            vars={name: value for name, value in (values | table.vars).items() if name in used},
            notes=notes,
            models={subject: self._model(model or subject, **settings) for subject in self.subjects},
            column=table.column,
            saved=label,
            pin=table.pin,
        )

    def _grader(self, name: str, table: GraderTable) -> graders.Grader:
        prompt = self._text(table.prompt, table.prompt_file, "prompt")
        builtin = table.builtin or (name if name in graders.BUILT_IN and not (prompt or table.function) else None)
        if [bool(prompt), bool(table.function), bool(builtin)].count(True) != 1:
            raise InputError("set exactly one of builtin, prompt, prompt_file and function.")
        if table.function:
            target = table.function.removeprefix("python/")
            parameters = inspect.signature(function.load(target, self.folder)).parameters.values()
            names = [
                p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
            ]
            return graders.Grader(function=target, vars={v: self.spec.columns.get(v, v) for v in names} | table.vars)
        prompt = graders.BUILT_IN[builtin] if builtin else prompt
        sources = {v: table.vars.get(v, self.spec.columns.get(v, v)) for v in variables(prompt)}
        if not any(graders.is_output(source) for source in sources.values()):
            prompt, sources = prompt + "\n\nResponse:\n{{output}}", sources | {"output": "output"}
        if not (models := [table.model] if table.model else self.spec.judges):
            raise InputError('no model can grade. Add model = "provider/name".')
        return graders.Grader(prompt=prompt, models=models, vars=sources)

    def _judge_columns(self, arms: dict[str, Arm], tasks: list[Task]) -> list[str]:
        """Beside an input, only columns that every arm is given: one arm's own column is part of its prompt."""
        given = [
            {column_key(self.spec.columns.get(name, name)) for name in arm.open_variables}
            for arm in arms.values()
            if not arm.column
        ]
        names = {column_key(name): name for task in tasks for name in task.columns}
        if any(task.turns for task in tasks):
            keys = set.intersection(*given) if given else set()
        else:
            keys = set.union(*given) if given else set(names)
        answers = {column_key(arm.column) for arm in arms.values() if arm.column}
        return sorted(name for key, name in names.items() if key in keys - answers)
