"""Inspect AI has no pairwise judge, so a solver gets both answers at once and a custom scorer asks for the verdict."""

import asyncio

import inspect_ai
import job
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser, GenerateConfig, get_model
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import solver

CONFIG = GenerateConfig(max_connections=job.CONCURRENCY)


@solver
def both_arms():
    async def solve(state, generate):
        task = state.input_text
        outputs = await asyncio.gather(get_model().generate(task), get_model().generate(job.treated(task)))
        state.metadata["answers"] = [output.completion for output in outputs]
        return state

    return solve


@scorer(metrics=[mean()])
def pairwise():
    judge = get_model(f"anthropic/{job.JUDGE}", config=CONFIG.merge({"max_tokens": 1024}), streaming=False)

    async def score(state, target):
        pair = job.pair(state.input_text, *state.metadata["answers"])
        output = await judge.generate([ChatMessageSystem(content=job.BRIEF), ChatMessageUser(content=pair)])
        return Score(value=job.margin(state.input_text, output.completion))

    return score


(log,) = inspect_ai.eval(
    inspect_ai.Task(dataset=[Sample(input=task) for task in job.tasks()], solver=both_arms(), scorer=pairwise()),
    model=get_model(f"openai/{job.SUBJECT}", config=CONFIG, responses_api=False),
    max_connections=job.CONCURRENCY,
    max_samples=3 * job.CONCURRENCY,  # enough open samples to keep both models' connections busy
    fail_on_error=False,
    display="none",
)
print(log.results.completed_samples if log.results else 0)
