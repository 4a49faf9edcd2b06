"""pydantic-evals has no pairwise judge, so the task gets both answers at once and an evaluator asks for the verdict.

Its limit counts tasks, so it has up to 200 of the subject's calls in flight.
"""

import asyncio

import job
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator

subject = Agent(OpenAIChatModel(job.SUBJECT))
judge = Agent(f"anthropic:{job.JUDGE}", instructions=job.BRIEF, model_settings={"max_tokens": 1024})


async def both_arms(task):
    return [result.output for result in await asyncio.gather(subject.run(task), subject.run(job.treated(task)))]


class Pairwise(Evaluator):
    async def evaluate(self, ctx):
        return job.margin(ctx.inputs, (await judge.run(job.pair(ctx.inputs, *ctx.output))).output)


dataset = Dataset(name="bench", cases=[Case(inputs=task) for task in job.tasks()], evaluators=[Pairwise()])
report = dataset.evaluate_sync(both_arms, max_concurrency=job.CONCURRENCY, progress=False)
print(sum(bool(case.scores) for case in report.cases))
