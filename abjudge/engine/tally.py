"""What one command has made, reused and paid."""

from abjudge.models.prices import total
from abjudge.result import Calls, Spend
from abjudge.store.ledger import Call


class Tally:
    def __init__(self, whole: "Tally | None" = None) -> None:
        self.whole = whole  # the tally of the study that this is a step of
        self.made = self.reused = self.failed = 0
        self.cost: float | None = 0
        self._seen: set[int | None] = set()
        self._sums: dict[str, list[int]] = {}
        self._costs: dict[str, float | None] = {}
        self._versions: dict[str, set[str | None]] = {}

    def bought(self, model: str, call: Call) -> None:
        self.made += 1
        self.cost = total(self.cost, call.cost_usd)
        self._used(model, call)
        if self.whole:
            self.whole.bought(model, call)

    def gave_up(self) -> None:
        self.failed += 1
        if self.whole:
            self.whole.gave_up()

    def found(self, model: str, call: Call) -> None:
        """A plan may ask for one stored call many times; it counts once."""
        if call.id not in self._seen:
            self.reused += 1
            self._used(model, call)
            if self.whole:
                self.whole.found(model, call)

    def _used(self, model: str, call: Call) -> None:
        self._seen.add(call.id)
        sums = self._sums.setdefault(model, [0] * 5)
        for place, count in enumerate(
            (1, call.input_tokens, call.output_tokens, call.cached_tokens, call.reasoning_tokens)
        ):
            sums[place] += count or 0
        self._costs[model] = total(self._costs.get(model, 0), call.cost_usd)
        self._versions.setdefault(model, set()).add(call.version)

    def calls(self) -> Calls:
        return Calls(made=self.made, reused=self.reused, failed=self.failed)

    def spend(self) -> list[Spend]:
        counted = ("calls", "input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")
        return [
            Spend(
                model=model,
                cost_usd=self._costs[model],
                versions=sorted(filter(None, self._versions[model])),
                **dict(zip(counted, sums, strict=True)),
            )
            for model, sums in sorted(self._sums.items())
        ]
