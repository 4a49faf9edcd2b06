"""Buying calls on paper: what a plan would send, and about what that would cost."""

import json
from typing import Any

from abjudge.engine.source import Order, Outcome, Source
from abjudge.engine.tally import Tally
from abjudge.models import prices, registry
from abjudge.models.types import Usage
from abjudge.store.ledger import Call

ANSWER_TOKENS, VERDICT_TOKENS = 500, 250  # guesses, for a model that the ledger has not seen
_CHARS_A_TOKEN = 4


class DryRun(Source):
    def __init__(self, *arguments: Any, batch: bool) -> None:
        super().__init__(*arguments)
        self._batch, self.to_buy = batch, Tally()
        recent = "SELECT model, output_tokens FROM calls ORDER BY id DESC LIMIT 2000"
        self._usual = dict(self.store.rows(f"SELECT model, avg(output_tokens) FROM ({recent}) GROUP BY model"))

    async def buy(self, order: Order) -> Outcome:
        request, model = order.request, order.request.model
        schema = json.dumps(request.schema) if request.schema else ""
        chars = len(schema) + sum(len(message["content"]) for message in request.messages)
        output = round(self._usual.get(model.id) or (VERDICT_TOKENS if order.read else ANSWER_TOKENS))
        usage = Usage(chars // _CHARS_A_TOKEN + 1, min(output, model.max_tokens or output))
        cost = prices.cost(model, usage, self._batch and registry.batches(model))
        call = Call(input_tokens=usage.input, output_tokens=usage.output, cost_usd=cost, run=order.run)
        self.to_buy.bought(model.id, call)
        if order.read:
            return call._replace(failure="dry-run"), None
        # A stand-in of the usual length, so that the judge's requests can be built and counted.
        text = "(the answer)".ljust(usage.output * _CHARS_A_TOKEN)
        return call._replace(text=text), text
