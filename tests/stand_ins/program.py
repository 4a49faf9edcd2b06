"""Plays `claude -p` or `codex exec`, by the name it is run under, from their documented flags and output.

It records each call, then follows script.json: `answer`; `error` (reported under exit code 0); `stdout`, `stderr` and
`code` (raw output); `helper` (leave a process behind); `hang`; `together` (wait until so many calls have begun).
"""

import json
import os
import sys
import time
from pathlib import Path

root, name, arguments = Path(sys.argv[0]).parents[1], Path(sys.argv[0]).name, sys.argv[1:]


def read(path):
    return Path(path).read_bytes().decode()


def option(flag):
    return arguments[arguments.index(flag) + 1] if flag in arguments else None


script = json.loads(read(root / "script.json"))
if name == "claude":
    system, schema = read(option("--system-prompt-file")), option("--json-schema")
else:
    setting = next(word for word in arguments if word.startswith("model_instructions_file="))
    system = read(json.loads(setting.partition("=")[2]))
    schema = option("--output-schema") and read(option("--output-schema"))
pids = [os.getpid()]
if script.get("helper"):
    pids.append(os.fork())
    if not pids[-1]:
        time.sleep(120)
        sys.exit()
call = {"arguments": arguments, "prompt": sys.stdin.buffer.read().decode(), "system": system, "schema": schema}
call |= {"cwd": str(Path.cwd()), "files": [*map(str, Path().iterdir())], "env": dict(os.environ), "pids": pids}
record = root / f"{pids[0]}.json"
record.write_text(json.dumps(call))
record.rename(root / "calls" / record.name)

while script.get("hang") or len([*(root / "calls").iterdir()]) < script.get("together", 0):
    time.sleep(0.1)
if {"stdout", "stderr", "code"} & script.keys():
    print(script.get("stdout", ""))
    print(script.get("stderr", ""), file=sys.stderr)
    sys.exit(script.get("code", 0))

answer, error = script.get("answer", "An answer."), script.get("error")
if name == "claude":
    usage = {"input_tokens": 4, "cache_read_input_tokens": 6, "cache_creation_input_tokens": 0, "output_tokens": 3}
    models = {"claude-haiku-5-5": {"outputTokens": 9}, "claude-sonnet-5-6": {"outputTokens": 3}}
    result = {"type": "result", "subtype": "success", "is_error": bool(error), "result": error or answer}
    result |= {"stop_reason": "end_turn", "usage": usage, "modelUsage": models}
    events = [result | ({"result": "", "structured_output": json.loads(answer)} if schema and not error else {})]
else:
    items = [("agent_message", "Let me think."), ("agent_message", answer), ("reasoning", "Done.")]
    usage = {"input_tokens": 10, "cached_input_tokens": 6, "output_tokens": 3}
    events = [
        {"type": "thread.started"},
        {"type": "turn.started"},
        {"type": "error", "message": "Reconnecting... 1/5"},
        *({"type": "item.completed", "item": {"type": kind, "text": text}} for kind, text in items),
        {"type": "turn.failed", "error": {"message": error}} if error else {"type": "turn.completed", "usage": usage},
    ]
sys.stdout.buffer.write("".join(json.dumps(event, ensure_ascii=False) + "\n" for event in events).encode())
