"""Both batch APIs. A batch is answered when it is submitted, and shown once it has been polled enough."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from random import Random

from aiohttp import web

from tests.simulator.dialects import Api, Error, invalid
from tests.simulator.service import Service
from tests.simulator.world import Json

_MISSING: Error = (404, "not_found_error", None, "No such object.")


@dataclass(slots=True)
class Batch:
    size: int
    running: Json
    ended: Json
    polls: int = 0


class Batches:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.batches: dict[str, Batch] = {}
        self._files: dict[str, bytes] = {}
        self._made = 0

    async def handle(self, api: Api, request: web.BaseRequest) -> Json | bytes | Error:
        match request.method, request.path.split("/")[2:]:
            case "POST", ["files"]:
                form = await request.post()
                content = form["file"].file.read()
                form["file"].file.close()
                if form.get("purpose") != "batch" or not form["file"].filename.endswith(".jsonl"):
                    return invalid("A batch's input must be a .jsonl file with the purpose 'batch'.")
                return {"id": self._store(content), "object": "file"}
            case "POST", ["batches"]:
                return self._openai(api, await request.json(), request.headers)
            case "POST", ["messages", "batches"]:
                return self._anthropic(api, await request.read(), request.headers, str(request.url))
            case ("GET", ["batches", name]) | ("GET", ["messages", "batches", name]) if name in self.batches:
                batch = self.batches[name]
                batch.polls += 1
                return batch.ended if batch.polls > self.service.world.batch_polls else batch.running
            case "GET", ["messages", "batches", name, "results"] if name in self.batches:
                ready = self.batches[name].polls >= self.service.world.batch_polls
                return self._files[name] if ready else invalid("The batch has not ended.")
            case "GET", ["files", name, "content"] if name in self._files:
                return self._files[name]
        return _MISSING

    def _name(self, prefix: str) -> str:
        self._made += 1
        return f"{prefix}{self._made:04}"

    def _store(self, content: bytes) -> str:
        self._files[name := self._name("file-")] = content
        return name

    def _problem(self, api: Api, rows: list[Json], size: int) -> str | None:
        if not 0 < len(rows) <= (self.service.world.batch_rows or api.batch_rows) or size > api.batch_bytes:
            return "The batch is empty or over the size limits."
        return "Each custom_id must be unique." if len({row["custom_id"] for row in rows}) < len(rows) else None

    def _run(
        self, api: Api, rows: list[Json], field: str, headers: Mapping[str, str]
    ) -> Iterator[tuple[str, int, Json | None]]:
        """Each custom id with its status and body, shuffled. One that expired has no body, and makes no call."""
        service = self.service
        rng = Random(f"{service.world.seed} {self._made}")
        for row in rng.sample(rows, len(rows)):
            if rng.random() < service.world.batch_expiry:
                yield row["custom_id"], 0, None
                continue
            call = service.receive(api, row[field], headers, batch=True)
            if not (error := service.rejection(api, call)):
                fault = service.choose_fault(call)
                call.fault = "500" if fault in ("hang", "drop", "html", "no-body", "error-body") else fault
            body = service.respond(api, call, error)
            yield row["custom_id"], call.status, body

    def _openai(self, api: Api, order: Json, headers: Mapping[str, str]) -> Json | Error:
        content = self._files.get(order.get("input_file_id", ""))
        if content is None or order.get("completion_window") != "24h":
            return invalid("A batch needs an input file and the completion window 24h.")
        rows = [json.loads(line) for line in content.splitlines()]
        problem = self._problem(api, rows, len(content))
        if len({row["body"].get("model") for row in rows}) > 1:
            problem = "A batch must hold one model."
        if any(row["method"] != "POST" or row["url"] != order.get("endpoint") for row in rows):
            problem = "Every request must POST to the batch's endpoint."
        name, code = self._name("batch_"), self.service.world.batch_failure
        running = {**order, "id": name, "status": "in_progress", "output_file_id": None, "error_file_id": None}
        if problem or code:
            errors = [{"code": code or "invalid_request", "message": problem or "The batch failed.", "line": None}]
            ending: Json = {"status": "failed", "errors": {"object": "list", "data": errors}}
        else:
            ending = self._openai_files(list(self._run(api, rows, "body", headers)))
        self.batches[name] = Batch(len(rows), running, running | ending)
        return running

    def _openai_files(self, outcomes: list[tuple[str, int, Json | None]]) -> Json:
        files: dict[str, list[Json]] = {}
        expired = {"response": None, "error": {"code": "batch_expired", "message": "The window expired."}}
        for custom_id, status, body in outcomes:
            line = {"response": {"status_code": status, "body": body}, "error": None} if body else expired
            field = "output_file_id" if status == 200 else "error_file_id"
            files.setdefault(field, []).append({"custom_id": custom_id, **line})
        ending = "completed" if all(body for *_, body in outcomes) else "expired"
        return {"status": ending} | {field: self._store(_jsonl(lines)) for field, lines in files.items()}

    def _anthropic(self, api: Api, content: bytes, headers: Mapping[str, str], url: str) -> Json | Error:
        rows = json.loads(content)["requests"]
        if not all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", row["custom_id"]) for row in rows):
            return invalid("custom_id: String should match pattern '^[a-zA-Z0-9_-]{1,64}$'")
        if problem := self._problem(api, rows, len(content)):
            return invalid(problem)
        name, lines = self._name("msgbatch_"), []
        for custom_id, status, body in self._run(api, rows, "params", headers):
            result = {"type": "succeeded", "message": body} if status == 200 else {"type": "errored", "error": body}
            lines.append({"custom_id": custom_id, "result": result if body else {"type": "expired"}})
        self._files[name] = _jsonl(lines)
        running = {"id": name, "type": "message_batch", "processing_status": "in_progress", "results_url": None}
        ended = running | {"processing_status": "ended", "results_url": f"{url}/{name}/results"}
        self.batches[name] = Batch(len(rows), running, ended)
        return running


def _jsonl(lines: list[Json]) -> bytes:
    return "".join(f"{json.dumps(line, ensure_ascii=False)}\n" for line in lines).encode(errors="backslashreplace")
