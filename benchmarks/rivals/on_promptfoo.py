"""promptfoo, with its own pairwise assertion, select-best. This wrapper adds a few hundredths of a second."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import job

peers = Path(__file__).parent.parent / ".peers"
config = {
    "prompts": ["{{task}}", job.treated("{{task}}")],
    "providers": [f"openai:chat:{job.SUBJECT}"],
    "defaultTest": {
        "options": {"provider": f"anthropic:messages:{job.JUDGE}"},
        "assert": [{"type": "select-best", "value": "the most correct, helpful and clear answer"}],
    },
    "tests": [{"vars": {"task": task}} for task in job.tasks()],
}
Path("promptfooconfig.json").write_text(json.dumps(config), "utf-8")
env = os.environ | {"PATH": f"{peers / 'node/bin'}{os.pathsep}{os.environ['PATH']}"}
env |= {f"PROMPTFOO_DISABLE_{part}": "1" for part in ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")}
options = ["--max-concurrency", str(job.CONCURRENCY), "--no-cache", "--no-table", "--no-progress-bar"]
command = [peers / "promptfoo/node_modules/.bin/promptfoo", "eval", *options, "--output", "results.json"]
subprocess.run(command, env=env, stdout=sys.stderr, check=False)

results = json.loads(Path("results.json").read_text("utf-8"))["results"]["results"]
answers = Counter(result["testIdx"] for result in results if (result.get("response") or {}).get("output"))
winners = [result["promptIdx"] for result in results if result["success"] and answers[result["testIdx"]] == 2]
print(len(winners), winners.count(0))  # the second figure is the control's wins
