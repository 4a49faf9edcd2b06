"""Stand-ins for the `claude` and `codex` programs, which the tests never run."""

import json
import sys
from pathlib import Path


class StandIns:
    """Both programs in a folder that is the whole PATH. See program.py for what they can be told to do."""

    def __init__(self, folder):
        self.folder = folder
        for name in ("bin", "home", "calls"):
            (folder / name).mkdir(parents=True)
        source = Path(__file__).with_name("program.py").read_text("utf-8")
        for name in ("claude", "codex"):
            (folder / "bin" / name).write_text(f"#!{sys.executable} -IS\n{source}", "utf-8")
            (folder / "bin" / name).chmod(0o755)
        self.env = {"PATH": str(folder / "bin"), "HOME": str(folder / "home")}
        self.script()

    def script(self, **behaviour):
        (self.folder / "script.json").write_text(json.dumps(behaviour), "utf-8")

    @property
    def calls(self):
        return [json.loads(file.read_text("utf-8")) for file in (self.folder / "calls").glob("*.json")]
