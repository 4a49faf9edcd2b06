"""The simulator as a process. It prints its URL, keeps no bodies, and counts calls at GET /stats."""

import argparse
import asyncio
import contextlib
import json

from tests.simulator import Simulator, World


async def serve(world: World, port: int) -> None:
    async with Simulator(world, port=port, record=False).serving() as url:
        print(url, flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--world", type=json.loads, default={}, help="fields of World, as a JSON object")
    arguments = parser.parse_args()
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(serve(World(**arguments.world), arguments.port))
