"""A run that the page started. It has a process of its own, so neither its work nor its Python code stalls the app."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from abjudge.api import running
from abjudge.errors import AbjudgeError, InputError
from abjudge.experiment import coherence
from abjudge.experiment.experiment import Setup
from abjudge.experiment.load import with_code
from abjudge.store import runs
from abjudge.store.database import Store
from abjudge.studies.session import restored

_GRACE_SECONDS = 2


@dataclass(frozen=True)
class Order:
    """All that a page can ask for: a stored run again, with other words in its prompts."""

    db: str
    run: str
    edits: dict[str, dict[str, str]]  # by arm, then by slot
    gate: bool
    fresh: bool
    max_cost: float | None

    def setup(self) -> Setup:
        with Store(self.db) as store:
            setup, _ = restored(store, runs.get(store, self.run))
        arms = setup.experiment.arms
        reworded = {name: arms[name].reworded(**parts) for name, parts in self.edits.items()}
        experiment = with_code(setup.experiment.varied(arms=arms | reworded), setup.folder)
        if problems := coherence.problems(experiment, setup.tasks, "The edited experiment"):
            raise InputError(*problems)
        return replace(setup, experiment=experiment)


class Launch:
    def __init__(self, order: Order, name: str) -> None:
        self.name, self.started = name, time.time()
        self._folder = tempfile.TemporaryDirectory(prefix="abjudge-")
        self._outcome = Path(self._folder.name, "outcome.json")
        (file := self._outcome.with_name("order.json")).write_text(json.dumps(asdict(order)))
        # -P keeps the user's own files from standing in for modules of the same name.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, file, self._outcome], stdin=subprocess.DEVNULL
        )

    def outcome(self) -> str | None:
        """The run's id, once it has ended. What kept it from ending is raised."""
        if self._process.poll() is None:
            return None
        told = json.loads(self._outcome.read_text()) if self._outcome.exists() else {}
        if "run" not in told:
            raise InputError(told.get("problem", "The run ended early. The terminal of `abjudge serve` may say why."))
        return str(told["run"])

    def stop(self) -> None:
        """Ctrl-C at a terminal reaches the worker too, and it is given time to note that. Either way it can resume."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_SECONDS)
        self._process.terminate()
        self._process.wait()
        self._folder.cleanup()


def _work(order: Order) -> dict[str, str]:
    try:
        if order.gate:
            return {"run": running.gate(order.setup(), db=order.db, max_cost=order.max_cost).run}
        return {"run": running.run(order.setup(), fresh=order.fresh, db=order.db, max_cost=order.max_cost).run}
    except AbjudgeError as error:
        return {"problem": str(error)}


if __name__ == "__main__":
    with suppress(KeyboardInterrupt), redirect_stdout(sys.stderr):
        Path(sys.argv[2]).write_text(json.dumps(_work(Order(**json.loads(Path(sys.argv[1]).read_text())))))
