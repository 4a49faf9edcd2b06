"""Blind A/B experiments on prompts. Names load on first use, so that the command starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from abjudge.api.editing import add_task, clone, decide, init
    from abjudge.api.history import history
    from abjudge.api.prompts import diff_prompts, get_prompt, list_prompts, promote, rollback, save_prompt
    from abjudge.api.reading import compare, export, import_judgments, report, show, task_history
    from abjudge.api.running import (
        ablate,
        ablate_async,
        demo,
        estimate,
        estimate_async,
        gate,
        gate_async,
        generate,
        generate_async,
        quick,
        replicate,
        replicate_async,
        run,
        run_async,
        study,
        study_async,
    )
    from abjudge.errors import AbjudgeError, InputError
    from abjudge.result import Result
    from abjudge.web.app import serve

_WAITING = ("ablate", "estimate", "gate", "generate", "replicate", "run", "study")
_HOMES = {
    "api.editing": ("add_task", "clone", "decide", "init"),
    "api.history": ("history",),
    "api.prompts": ("diff_prompts", "get_prompt", "list_prompts", "promote", "rollback", "save_prompt"),
    "api.reading": ("compare", "export", "import_judgments", "report", "show", "task_history"),
    "api.running": ("demo", "quick", *_WAITING, *(f"{verb}_async" for verb in _WAITING)),
    "errors": ("AbjudgeError", "InputError"),
    "result": ("Result",),
    "web.app": ("serve",),
}
__all__ = [
    "AbjudgeError", "InputError", "Result", "ablate", "ablate_async", "add_task", "clone", "compare", "decide", "demo",
    "diff_prompts", "estimate", "estimate_async", "export", "gate", "gate_async", "generate", "generate_async",
    "get_prompt", "history", "import_judgments", "init", "list_prompts", "promote", "quick", "replicate",
    "replicate_async", "report", "rollback", "run", "run_async", "save_prompt", "serve", "show", "study",
    "study_async", "task_history",
]  # fmt: skip

if not TYPE_CHECKING:  # a checker would otherwise accept any misspelt name

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"abjudge.{module}"), name)
        raise AttributeError(f"module 'abjudge' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
