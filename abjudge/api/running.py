"""The verbs that call models. Each has an async twin, `run_async` and so on, for notebooks."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, Unpack

from abjudge.analysis.analyse import result_of
from abjudge.api.editing import init
from abjudge.api.publish import publish
from abjudge.errors import InputError
from abjudge.experiment.experiment import Setup
from abjudge.experiment.files import read_text
from abjudge.experiment.load import build, load, task_paths
from abjudge.experiment.spec import DEFAULT_FILE
from abjudge.experiment.task import INPUT_KEYS, column_key
from abjudge.experiment.tasks import read_tasks
from abjudge.experiment.template import variables
from abjudge.models.types import Model
from abjudge.result import Estimate, Result
from abjudge.store import runs
from abjudge.store.database import Store
from abjudge.studies import ablate as ablation
from abjudge.studies import estimate as estimation
from abjudge.studies import gate as gating
from abjudge.studies import generate as generation
from abjudge.studies import replicate as replication
from abjudge.studies import run as running
from abjudge.studies import study as studying
from abjudge.studies.generate import Generated
from abjudge.studies.sections import Split
from abjudge.studies.session import Options, Session
from abjudge.studies.source_run import SourceRun

P = ParamSpec("P")
T = TypeVar("T")
File = str | Path | Setup | None
Names = str | Path | Sequence[str | Path]


def quick(prompt: str | Path, tasks: Names, subject: Names, judge: Names = (), **keys: Any) -> Setup:
    """An experiment with no file. `prompt` is a file or the text itself; `keys` are any keys of abjudge.toml."""
    text, name = str(prompt), "prompt"
    if isinstance(prompt, Path) or (len(text) < 250 and "\n" not in text and _names_a_file(text)):
        text, name = read_text(Path(prompt)), Path(prompt).stem
    if not text.strip():
        raise InputError("The prompt is empty. Give its text, or a file that holds it.")
    slot = "template" if any(column_key(name) in INPUT_KEYS for name in variables(text)) else "prepend"
    listed = {key: _listed(names) for key, names in {"tasks": tasks, "subjects": subject, "judges": judge}.items()}
    return build({"name": name, "arms": {"prompt": {slot: text}}} | listed | keys, Path())


def _names_a_file(text: str) -> bool:
    """A mistyped path must be an error, and never be tested as if it were the prompt."""
    return Path(text).is_file() or (" " not in text and bool(Path(text).suffix.strip(".") or "/" in text))


def _listed(names: Names) -> list[str]:
    return [str(names)] if isinstance(names, str | Path) else [str(name) for name in names]


def _setup(file: File) -> Setup:
    return file if isinstance(file, Setup) else load(file)


def _stopping(setup: Setup, stop_early: bool, effect: float | None, gain_only: bool) -> running.Stopping | None:
    if not stop_early and (effect or gain_only):
        raise InputError("--effect and --gain-only go with --stop-early.")
    if stop_early and not setup.experiment.treatments:
        raise InputError("--stop-early needs a comparison. Add an arm besides [arms.control].")
    return running.Stopping(effect, gain_only) if stop_early else None


def _with_author(setup: Setup) -> list[Model]:
    return [*setup.experiment.called(), *filter(None, [setup.experiment.author])]


async def run_async(
    file: File = None,
    *,
    fresh: bool = False,
    stop_early: bool = False,
    effect: float | None = None,
    gain_only: bool = False,
    **options: Unpack[Options],
) -> Result:
    """Run an experiment, or resume it. Only calls that are not stored are bought, unless `fresh`."""
    setup = _setup(file)
    stopping = _stopping(setup, stop_early, effect, gain_only)
    async with Session.open(setup.folder, setup.experiment.called(), options) as session:
        return publish(session.store, await running.run(session, setup, fresh=fresh, stopping=stopping), setup)


async def estimate_async(
    file: File = None, *, fresh: bool = False, study: bool = False, **options: Unpack[Options]
) -> Estimate:
    """What `run`, or `study`, would send and buy. No call is made."""
    if study:
        return await studying.estimate(studying.Preparation(_setup(file)), options)
    return await estimation.estimate(_setup(file), options, "run", None, fresh=fresh)


async def gate_async(file: File = None, **options: Unpack[Options]) -> Result:
    """Pass or fail the experiment as its files stand now. The result is true where it passed: `assert gate()`."""
    setup = _setup(file)
    gating.check_gateable(setup)
    async with Session.open(setup.folder, setup.experiment.called(), options) as session:
        return publish(session.store, await gating.gate(session, setup), setup)


def _source(run: str | None, arm: str | None, options: Options, longest: bool = False) -> SourceRun:
    with Store(options.get("db")) as store:
        stored = runs.get(store, run, runs.WHOLE)
        options["db"] = store.path
        return SourceRun.of(store, stored, result_of(store, stored), arm, longest=longest)


async def replicate_async(
    run: str | None = None,
    *,
    top: int = replication.TOP,
    arm: str | None = None,
    reuse_controls: bool = False,
    **options: Unpack[Options],
) -> Result:
    """Ask a run's `top` strongest tasks again, with fresh answers from both arms."""
    source = _source(run, arm, options)
    async with Session.open(source.setup.folder, source.against_control().called(), options) as session:
        return publish(session.store, await replication.replicate(session, source, top, reuse_controls))


def plan_ablation(
    run: str | None = None, *, arm: str | None = None, db: str | Path | None = None, **wishes: Any
) -> str:
    """How many tasks and calls `ablate` would need. No call is made."""
    return ablation.Plan(_source(run, arm, {"db": db}, longest=True), ablation.Wishes(**wishes)).announcement()


async def ablate_async(
    run: str | None = None,
    *,
    arm: str | None = None,
    short: str | Path | None = None,
    search: bool = False,
    pin: Sequence[str] = (),
    split: Split | None = None,
    keep: float = ablation.KEEP,
    repeats: int | None = None,
    out: str | Path | None = None,
    **options: Unpack[Options],
) -> Result:
    """Find the shortest prompt that keeps a run's effect or, given a `short` one, measure what that keeps."""
    source = _source(run, arm, options, longest=True)
    plan = ablation.Plan(source, ablation.Wishes(short, search, _listed(pin), split, keep, repeats, out))
    async with Session.open(
        source.setup.folder, [] if plan.pointless else _with_author(source.setup), options
    ) as session:
        result = await ablation.ablate(session, plan)
        return result if result.run == source.run.id else publish(session.store, result)


async def generate_async(
    file: File = None,
    *,
    purpose: str = "",
    examples: Names = (),
    count: int = 40,
    controls: int = 10,
    category: str | None = None,
    writer: str | None = None,
    out: str | Path | None = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> Generated:
    """Have `count` target tasks and `controls` negative controls written, from a purpose or from example tasks."""
    setup = _setup(file) if file or Path(DEFAULT_FILE).exists() else None
    folder = setup.folder if setup else Path()
    if (path := Path(out or folder / "generated.jsonl")).exists() or path.suffix != ".jsonl":
        raise InputError(
            f"{path} {'already exists' if path.exists() else 'is not a .jsonl file'}."
            f" Name a new .jsonl file with --out."
        )
    model = generation.writer_for(setup, writer)
    shown = read_tasks(task_paths(_listed(examples), Path())).tasks if examples else []
    orders = generation.orders_for(setup, purpose, shown, category, count, controls)
    async with Session.open(folder, [model], options) as session:
        made = await generation.generate(session.engine, model, orders, [*shown, *(setup.tasks if setup else ())], seed)
        if session.engine.fatal:
            raise session.engine.fatal
    if made.tasks and not made.stop_reason:
        made.write(path)
    return made


async def study_async(file: File = None, *, stop_early: bool = False, **options: Unpack[Options]) -> Result:
    """The whole method: controls, independent tasks, the run, a placebo, a replication and an ablation."""
    preparation = studying.Preparation(setup := _setup(file))
    async with Session.open(setup.folder, _with_author(setup), options) as session:
        result = await studying.study(session, preparation, _stopping(setup, stop_early, None, False))
        return publish(session.store, result, preparation.setup)


def _blocking(verb: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @functools.wraps(verb)
    def wait(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise InputError(f"An event loop is running, as in a notebook. Use: await abjudge.{verb.__name__}(...)")
        return asyncio.run(verb(*args, **kwargs))

    return wait


run = _blocking(run_async)
estimate = _blocking(estimate_async)
gate = _blocking(gate_async)
replicate = _blocking(replicate_async)
ablate = _blocking(ablate_async)
generate = _blocking(generate_async)
study = _blocking(study_async)


def demo(folder: str | Path = "abjudge-demo", **options: Unpack[Options]) -> Result:
    """Write the demo's experiment in `folder`, unless it is there, and run it on two small local models."""
    if not (file := Path(folder) / DEFAULT_FILE).exists():
        init(folder, example="demo")
    setup = load(file)
    setup.notes.append(
        "The demo's effect is planted: the prompt holds facts about an invented place, which the subject cannot know"
        " without it. A judge this small can only guess whether an answer agrees with a reference, and is sometimes"
        " wrong about that. It cannot weigh helpfulness, style or safety."
    )
    return run(setup, **options)
