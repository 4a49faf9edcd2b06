"""The simulated models: subjects that write answers of a hidden quality, and judges that score it."""

import json
import re
from random import Random
from typing import Any

from tests.simulator.world import Call, Json, World

PICK_ONE = "You must output a single integer"  # how promptfoo asks a judge for the index of the best answer
_MARKER = re.compile(r"\[q=(-?\d+\.\d+)\]")
_OPENING = re.compile(r"<response-([ab])-([0-9a-f]+)>\n")
_PROSE = "Here is one way to go about it, step by step, with the reasons for each. "
_WORDS = re.findall(
    r"\w+",
    "garden invoice ladder harbour violin recipe tenant glacier router pension bicycle lantern orchard contract "
    "kitchen satellite library puppy furnace passport ledger canoe clinic festival printer meadow tunnel bakery",
)


def responses(text: str) -> dict[str, str]:
    """The answers in a judge's request, by position."""
    found, position = {}, 0
    while opening := _OPENING.search(text, position):
        end = text.find(f"\n</response-{opening[1]}-{opening[2]}>", opening.end())
        if end >= 0:
            found[opening[1]] = text[opening.end() : end]
        position = max(end, opening.end())
    return found


def write(world: World, call: Call, rng: Random) -> str:
    if call.is_judge and PICK_ONE in call.text:
        values = [rng.gauss(float(quality), world.judge_noise) for quality in _MARKER.findall(call.text)] or [0.0]
        values[0] += world.position_bias
        return str(values.index(max(values)))
    properties = (call.schema or {}).get("properties", {})
    if call.is_judge and (not call.schema or "a" in properties or "b" in properties):
        return _verdict(world, call, rng)
    scripted = world.answer(call) if world.answer else None
    if call.schema:
        return json.dumps(_invented(call.schema, rng)) if scripted is None else scripted
    lift = sum(size for cue, size in world.effects.items() if cue in call.text)
    lift += world.lift(call.model, call.text) if world.lift else 0.0
    marker = f"[q={rng.gauss(lift, world.quality_sd):.4f}]"
    if scripted is not None:
        return f"{scripted} {marker}" if world.marker and not _MARKER.search(scripted) else scripted
    length = max(round(world.answer_chars * rng.uniform(0.75, 1.25)) - len(marker) - 1, 1)
    # The marker comes first so that an answer which is cut off keeps it.
    return f"{marker} {(_PROSE * (length // len(_PROSE) + 1))[:length]}".rstrip()


def _verdict(world: World, call: Call, rng: Random) -> str:
    shown = responses(call.text)
    verdict: Json = {}
    for name, part in (call.schema or _described(call.text, shown))["properties"].items():
        response = shown.get(name, "")
        marker = _MARKER.search(response)
        bias = world.position_bias / 2 * (1 if name == "a" else -1) if len(shown) > 1 else 0.0
        value = (float(marker[1]) if marker else 0.0) + rng.gauss(bias, world.judge_noise)
        verdict[name] = _graded(name, part, response, value)
    altered = world.judge(call, verdict) if world.judge else verdict
    if isinstance(altered, str):
        return altered
    text = json.dumps(altered)
    if world.ignore_schema:
        decoy = json.dumps(altered | {"a": altered.get("b"), "b": altered.get("a")})
        return f"<think>\nA first guess: {decoy}\n</think>\nHaving read both, my verdict:\n```json\n{text}\n```\nDone."
    return text


def _described(text: str, shown: dict[str, str]) -> Json:
    """With no schema, the shape that the prompt gives in words, as in {"a": {"clarity": 1-10, "phantom": true}}."""
    sketch = re.search(r'"a"\s*:\s*\{([^{}]*)\}', text)
    fields = re.findall(r'"([^"]+)"\s*:\s*([^"]*)', sketch[1]) if sketch else [("quality", "")]
    kinds = {
        name: {"type": "boolean"} if re.search("true|false|bool", hint) else {"type": "integer"}
        for name, hint in fields
    }
    sides = {side: {"type": "object", "properties": kinds} for side in shown}
    return {"properties": {"justification": {"type": "string"}, **sides}}


def _graded(name: str, schema: Json, response: str, value: float) -> Any:
    match schema.get("type"):
        case "object":
            return {key: _graded(key, part, response, value) for key, part in schema["properties"].items()}
        case "integer" | "number":
            scale = schema.get("enum", (1, 10))
            low, high = min(scale), max(scale)
            return min(max(round((low + high) / 2 + (high - low) / 6 * value), low), high)
        case "boolean" if name == "phantom":
            return "PHANTOM" in response
        case "boolean":
            return bool(re.fullmatch(r"met_\d+|passed", name)) and "UNMET" not in response
        case "array":
            return []
    return schema.get("enum", ["Weighed on the merits."])[0]


def _invented(schema: Json, rng: Random) -> Any:
    if "enum" in schema:
        return schema["enum"][0]
    match schema.get("type"):
        case "object":
            return {key: _invented(part, rng) for key, part in schema.get("properties", {}).items()}
        case "array":
            return [_invented(schema.get("items", {}), rng) for _ in range(5)]
        case "integer" | "number":
            return rng.randint(1, 10)
        case "boolean":
            return False
    return f"What about the {' '.join(rng.sample(_WORDS, 8))}?"
