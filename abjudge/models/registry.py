"""The table of providers. To add one, write a module with `connect` and `problems`, and give it a row here."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from abjudge.errors import suggest
from abjudge.models.types import Model, Provider


@dataclass(frozen=True, slots=True, kw_only=True)
class Row:
    module: str  # in this package; it must be cheap to import
    url: str = ""  # the usual base URL, for providers reached over HTTP
    url_env: str = ""  # the variable that replaces it
    key_envs: tuple[str, ...] = ()  # where to look for the key, in order
    price_list: str = ""  # the provider's id in genai-prices, if it charges for each call
    free: bool = False  # known to cost nothing, as against costing an unknown amount
    batches: bool = False


PROVIDERS = {
    "openai": Row(
        module="openai",
        url="https://api.openai.com/v1",
        url_env="OPENAI_BASE_URL",
        key_envs=("OPENAI_API_KEY",),
        price_list="openai",
        batches=True,
    ),
    "anthropic": Row(
        module="anthropic",
        url="https://api.anthropic.com",
        url_env="ANTHROPIC_BASE_URL",
        key_envs=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        price_list="anthropic",
        batches=True,
    ),
    "gemini": Row(
        module="openai",
        url="https://generativelanguage.googleapis.com/v1beta/openai",
        key_envs=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        price_list="google",
    ),
    "openrouter": Row(
        module="openai", url="https://openrouter.ai/api/v1", key_envs=("OPENROUTER_API_KEY",), price_list="openrouter"
    ),
    "ollama": Row(module="openai", url="http://localhost:11434/v1", free=True),
    "codex": Row(module="programs"),
    "claude-code": Row(module="programs"),
    "local": Row(module="local", free=True),
    "python": Row(module="function"),
}


class _Module(Protocol):
    def connect(self, model: Model, folder: Path, env: Mapping[str, str]) -> Provider: ...

    def problems(self, model: Model, folder: Path, env: Mapping[str, str]) -> list[str]: ...


def _module(model: Model) -> _Module:
    return cast(_Module, import_module(f"{__package__}.{PROVIDERS[model.provider].module}"))


def connect(model: Model, folder: Path, env: Mapping[str, str]) -> Provider:
    """A provider for the model. `folder` holds the experiment file; `env` is the environment merged with `.env`."""
    return _module(model).connect(model, folder, env)


def problems(model: Model, folder: Path, env: Mapping[str, str]) -> list[str]:
    """What is wrong with the model's set-up, each with its fix. Makes no call and imports no SDK."""
    if not model.name:
        return [f'"{model.id}" is not a model. Write it as provider/name, such as "openai/gpt-6-luna".']
    if model.provider not in PROVIDERS:
        return [f'{model.id}: unknown provider "{model.provider}". {suggest(model.provider, PROVIDERS)}']
    return _module(model).problems(model, folder, env)


def base_url(model: Model, env: Mapping[str, str]) -> str:
    """Where the model's calls go, or "" if not over HTTP. It may hold credentials: store `endpoint` instead."""
    row = PROVIDERS[model.provider]
    return (model.base_url or env.get(row.url_env) or row.url).strip().rstrip("/") if row.url else ""


def endpoint(model: Model, env: Mapping[str, str]) -> str:
    """The base URL less its user, password and query, any of which can be a key."""
    scheme, slashes, rest = base_url(model, env).partition("://")
    if not slashes:
        scheme, rest = "", scheme
    host, slash, path = rest.partition("?")[0].partition("/")
    return f"{scheme}{slashes}{host.rpartition('@')[2]}{slash}{path}".rstrip("/")


def identity(model: Model, folder: Path, env: Mapping[str, str]) -> str:
    """What stands behind the model's name: its endpoint or, for a local folder, the state of its files."""
    weights = folder / Path(model.name).expanduser()
    if model.provider == "local" and weights.is_dir():
        return str([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(weights.iterdir())])
    return endpoint(model, env)


def batches(model: Model) -> bool:
    return PROVIDERS[model.provider].batches
