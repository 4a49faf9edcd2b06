"""A simulated OpenAI and Anthropic service on loopback, with a planted truth.

    with Simulator(World(effects={"Ask what could go wrong": 0.4})) as sim:
        ...  # run something with sim.env; then read sim.calls and sim.peak

`python -m tests.simulator --port 0 --world '{"latency": 1}'` serves it from a process of its own.
"""

from tests.simulator.dialects import FAULTS
from tests.simulator.server import KEYS, Simulator, environment
from tests.simulator.world import Call, World

__all__ = ["FAULTS", "KEYS", "Call", "Simulator", "World", "environment"]
