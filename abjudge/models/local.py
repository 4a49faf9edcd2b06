"""`local/NAME`: a Hugging Face model, or a folder beside the experiment, run in this process."""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from abjudge.errors import missing_extra
from abjudge.models import weights
from abjudge.models.gather import Gatherer, Outcome
from abjudge.models.plain import error_line, in_daemon_thread
from abjudge.models.types import CallError, Model, Provider, Request

_BATCH_ROWS = 20
_BATCH_CHARS = 40_000  # with padding: this bounds the memory that a batch takes
_SLACK_CHARS = 200  # padding this small costs less than another batch


def problems(model: Model, folder: Path, env: Mapping[str, str]) -> list[str]:
    found: list[str] = []
    if not (find_spec("torch") and find_spec("transformers")):
        found += missing_extra(model.id, "local").problems
    source = _source(model, folder)
    if isinstance(source, Path) and not (source / "config.json").is_file():
        found.append(
            f"{model.id}: there is no {source / 'config.json'}. Name a folder written by save_pretrained, or a "
            'Hugging Face model such as "local/google/flan-t5-base".'
        )
    return found


def _source(model: Model, folder: Path) -> Path | str:
    """A folder, or else a name on the Hub."""
    path = folder / Path(model.name).expanduser()
    is_path = path.is_dir() or model.name.startswith((".", "/", "~")) or model.name.count("/") > 1
    return path.resolve() if is_path else model.name


def connect(model: Model, folder: Path, env: Mapping[str, str]) -> Provider:
    source = _source(model, folder)

    async def answer(requests: list[Request]) -> Sequence[Outcome]:
        if found := problems(model, folder, env):
            raise CallError("bad-model", found[0])
        # A download may take minutes, and Ctrl-C must not wait for it.
        loaded, failure = await in_daemon_thread(lambda: weights.load(source, env.get("HF_TOKEN")))
        if loaded is None:
            advice = "Check the name and the connection; a gated model also needs HF_TOKEN"
            advice = advice if isinstance(source, str) else "Check the folder's files"
            raise CallError("bad-model", error_line(f"it could not be loaded. {advice}. {failure}", env))
        stop = threading.Event()
        try:
            async with asyncio.timeout(model.timeout):
                return await asyncio.to_thread(loaded.answer, requests, stop)
        except TimeoutError:
            raise CallError("timeout", f"no answer in {model.timeout:g} s") from None
        except (ValueError, TypeError) as error:  # how transformers rejects a setting
            raise CallError("bad-request", error_line(str(error), env)) from error
        except Exception as error:  # out of memory, or a model that the library mishandles
            raise CallError("server-error", error_line(f"{type(error).__name__}: {error}", env)) from error
        finally:
            stop.set()

    return Gatherer(answer, _similar)


def _similar(waiting: list[Request], open_calls: int) -> list[int]:
    """The oldest request, with the ones nearest to it in length, so that little of the batch is padding."""
    sizes = [sum(len(message["content"]) for message in request.messages) for request in waiting]
    picked: list[int] = []
    for at in sorted(range(len(waiting)), key=lambda at: abs(sizes[at] - sizes[0])):
        batch = [sizes[other] for other in [*picked, at]]
        fits = max(batch) <= 2 * min(batch) + _SLACK_CHARS and max(batch) * len(batch) <= _BATCH_CHARS
        if picked and (not fits or len(picked) == _BATCH_ROWS):
            break
        picked.append(at)
    return picked
