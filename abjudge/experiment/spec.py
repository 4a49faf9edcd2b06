"""The keys of abjudge.toml, as the user writes them."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from abjudge.models.types import Settings, Strict

DEFAULT_FILE = "abjudge.toml"


def _as_text(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


Text = Annotated[str, BeforeValidator(_as_text)]
Texts = Annotated[list[Text], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])]


class ArmTable(Settings):
    prepend: str | None = None
    prepend_file: str | None = None
    system: str | None = None
    system_file: str | None = None
    template: str | None = None
    template_file: str | None = None
    prompt: str | None = None  # a saved version: "name@3" or "name@production"
    model: str | None = None
    column: str | None = None
    vars: dict[str, Text] = Field(default_factory=dict)
    notes: dict[str, Text] = Field(default_factory=dict)
    pin: Texts = Field(default_factory=list)  # ablation keeps every section that holds one of these


class GraderTable(Strict):
    builtin: Literal["correctness", "relevance", "safety", "toxicity", "bias"] | None = None
    prompt: str | None = None
    prompt_file: str | None = None
    function: str | None = None
    model: str | None = None
    vars: dict[str, str] = Field(default_factory=dict)  # variable = a column, "output" or "output.field"


class GateTable(Strict):
    min_pass_rate: float = Field(default=0, ge=0, le=1)
    max_pass_rate_drop: float = Field(default=0, ge=0, le=1)
    confirm_rounds: int = Field(default=3, ge=1)


class Method(Strict):
    """The keys that a run keeps just as they were written."""

    negative_controls: Texts = Field(default_factory=list)
    subjects: Texts = Field(min_length=1)
    judges: Texts = Field(default_factory=list)
    writer: str | None = None  # writes tasks and short prompts; by default the first hosted judge
    purpose: str = ""
    orders: Literal["random", "both"] = "random"
    repeats: int = Field(default=1, ge=1, le=1000)
    seed: int = 0
    compare: bool = True
    equivalence_margin: float | None = Field(default=None, gt=0)
    columns: dict[str, str] = Field(default_factory=dict)
    refusal: str | None = None
    checks: dict[str, Any] = Field(default_factory=dict)
    gate: GateTable = Field(default_factory=GateTable)


class ExperimentFile(Method):
    name: str | None = None
    tasks: Texts = Field(min_length=1)
    tasks_version: str | None = None
    where: dict[str, Texts] = Field(default_factory=dict)
    rubric: str = "general"
    vars: dict[str, Text] = Field(default_factory=dict)
    judge_context_file: str | None = None
    concurrency: int = Field(default=100, ge=1)
    arms: dict[str, ArmTable] = Field(min_length=1)
    graders: dict[str, GraderTable] = Field(default_factory=dict)
    models: dict[str, Settings] = Field(default_factory=dict)
