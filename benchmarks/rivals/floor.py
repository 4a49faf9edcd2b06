"""The floor: a bare asyncio loop on the two SDKs' cheapest calls, with no retries, storage, statistics or report."""

import asyncio

import anthropic
import httpx2
import job
import openai


async def main():
    limits = httpx2.Limits(max_connections=1000)
    subject = openai.AsyncOpenAI(max_retries=0, http_client=openai.DefaultAioHttpClient(limits=limits))
    judge = anthropic.AsyncAnthropic(max_retries=0, http_client=anthropic.DefaultAioHttpClient(limits=limits))
    answering, judging = asyncio.Semaphore(job.CONCURRENCY), asyncio.Semaphore(job.CONCURRENCY)
    tasks, margins = iter(job.tasks()), []

    async def answer(text):
        body = {"model": job.SUBJECT, "messages": [{"role": "user", "content": text}]}
        async with answering:
            response = await subject.post("/chat/completions", body=body, cast_to=httpx2.Response)
        return response.json()["choices"][0]["message"]["content"]

    async def work():
        for task in tasks:
            answers = await asyncio.gather(answer(task), answer(job.treated(task)))
            messages = [{"role": "user", "content": job.pair(task, *answers)}]
            body = {"model": job.JUDGE, "max_tokens": 1024, "system": job.BRIEF, "messages": messages}
            async with judging:
                response = await judge.post("/v1/messages", body=body, cast_to=httpx2.Response)
            margins.append(job.margin(task, response.json()["content"][0]["text"]))

    async with subject, judge:
        await asyncio.gather(*(work() for _ in range(3 * job.CONCURRENCY)))
    print(len(margins))


asyncio.run(main())
