"""How to reach a model over HTTP: its address and key, what can be wrong with them, and keeping the key unsaid."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from abjudge.models import registry
from abjudge.models.types import Model

# Set through `extra`, these would defeat the budget's cap or change the shape of the reply.
_RESERVED = {"model", "messages", "stream", "n", "max_tokens", "max_completion_tokens"}
_OFFICIAL = (".api.openai.com", ".api.anthropic.com")  # regional hosts are subdomains
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_KEY_LIKE = r"\bsk-[\w*.-]{6,}|[\w-]{0,40}\*{3,}[\w-]*"


@dataclass(frozen=True, slots=True)
class Access:
    url: str  # with no credentials and no query
    official: bool  # OpenAI's or Anthropic's own server, as against a compatible one
    variable: str  # where the key was found
    key: str = field(repr=False)
    login: tuple[str, str] | None = field(repr=False)  # the user and password in the base URL
    query: dict[str, str] = field(repr=False)

    def redact(self, text: str) -> str:
        """The text less every secret, whole or in part: servers echo a wrong key with its middle starred out."""
        patterns = []
        for secret in filter(None, (self.key, *(self.login or ()), *self.query.values())):
            patterns.append(rf"(?<![a-zA-Z]){re.escape(secret)}(?![a-zA-Z])")
            if len(secret) > 12:
                patterns += [re.escape(secret), rf"{re.escape(secret[:10])}[\w*.-]*", re.escape(secret[-8:])]
        return re.sub("|".join([*patterns, _KEY_LIKE]), "[key]", text)


def access(model: Model, env: Mapping[str, str]) -> Access:
    variable, url = _variable(model, env), registry.endpoint(model, env)
    parts = urlsplit(registry.base_url(model, env))
    return Access(
        url=url,
        official=f".{parts.hostname}".endswith(_OFFICIAL),
        variable=variable,
        key=env.get(variable, ""),
        login=(unquote(parts.username), unquote(parts.password or "")) if parts.username is not None else None,
        query=dict(parse_qsl(parts.query)),
    )


def _variable(model: Model, env: Mapping[str, str]) -> str:
    usual = () if is_foreign(model, env) else registry.PROVIDERS[model.provider].key_envs
    return model.api_key_env or next((name for name in usual if env.get(name)), usual[0] if usual else "")


def is_foreign(model: Model, env: Mapping[str, str]) -> bool:
    """Whether the model's own base_url is someone else's server, which must not get the provider's usual key."""
    row = registry.PROVIDERS[model.provider]
    if not (model.base_url and row.key_envs):
        return False
    host, usual = _host(model.base_url), _host(row.url)
    return not (host in (*_LOOPBACK, _host(env.get(row.url_env) or row.url)) or f".{host}".endswith(f".{usual}"))


def _host(url: str) -> str | None:
    try:
        return urlsplit(url.strip()).hostname
    except ValueError:  # reported by _url_problem
        return None


def problems(model: Model, env: Mapping[str, str]) -> list[str]:
    found = (_url_problem(model, env), _key_problem(model, env), _extra_problem(model))
    return [f"{model.id}: {problem}" for problem in found if problem]


def _url_problem(model: Model, env: Mapping[str, str]) -> str | None:
    url = registry.base_url(model, env)
    setting = "base_url" if model.base_url else registry.PROVIDERS[model.provider].url_env
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or " " in url or not url.isprintable():
        # The value is not shown, since a password cannot be told apart in a malformed address.
        return f'{setting} is not a web address. Write it in full, such as "http://localhost:8000/v1".'
    if ending := re.search(r"/(chat/completions|v1/messages)$", parts.path):
        return f'{setting} must be the base of the API. Remove "{ending[0]}" from its end.'
    return None


def _key_problem(model: Model, env: Mapping[str, str]) -> str | None:
    variable = _variable(model, env)
    key = env.get(variable, "")
    if not key and model.api_key_env and not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", variable):
        # Most likely the key itself, so it is not shown.
        return 'api_key_env names no variable that is set. Give the name, such as "MY_API_KEY", and not the key itself.'
    if not key and variable and (model.api_key_env or not model.base_url):
        return f"no key. Set {variable} in the environment, or in a .env file beside the experiment file."
    if not re.fullmatch(r"[!-~]*", key):
        return f"{variable} holds a space, a line break or a character that is not ASCII. Copy the key again."
    return None


def _extra_problem(model: Model) -> str | None:
    if reserved := sorted(_RESERVED.intersection(model.extra or ())):
        fix = "Use the max_tokens setting." if reserved[0].endswith("tokens") else "Remove it."
        return f'extra cannot set "{reserved[0]}". {fix}'
    try:
        json.dumps(model.extra, allow_nan=False)
    except (TypeError, ValueError):
        return "extra holds a value that JSON cannot carry, such as a date. Put it in quotes."
    return None
