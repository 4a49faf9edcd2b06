"""What an HTTP error means. One reading serves every service, since compatible servers borrow from all of them."""

import json
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

Json = dict[str, Any]

_CREDIT_CODE = re.compile(r"insufficient_quota|credit_balance|billing|spend_limit")
# The reason, then what gives it away in the error's codes or words. The first match wins.
_SIGNS = [
    (reason, re.compile(signs))
    for reason, signs in {
        "credit": r"credit balance is too low|reached your specified .{0,20}usage limits",
        "usage-limit": r"\btoken_limit_exceeded",  # too many tokens queued in batches
        "prompt-too-long": r"context_length_exceeded|string_above_max_length|exceed_context_size|prompt is too long"
        r"|maximum context length|exceeds? (the )?(available )?context|input token count.{0,40}exceeds"
        r"|request too large for",
        "content-filter": r"content[_ ]filter|content_policy|invalid_prompt|requires moderation|was flagged",
        "bad-key": r"invalid_api_key|api[_ ]key[_ ](is )?(not valid|invalid|expired)|pass a valid api key",
        "bad-model": r"model_not_found|not a valid model",
    }.items()
]
_BY_STATUS = {
    200: "error-body",
    401: "bad-key",
    402: "credit",
    403: "bad-key",
    404: "bad-model",
    408: "timeout",
    409: "server-error",
    413: "prompt-too-long",
    429: "rate-limit",
    529: "overloaded",
}


def table(value: object) -> Json:
    """The value if it is a JSON object, else an empty one: compatible servers leave out or null almost anything."""
    return value if isinstance(value, dict) else {}


def parsed(content: bytes) -> Any:
    """A body as JSON, or else as text."""
    text = content.decode("utf-8", "replace")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def read(status: int, body: object, should_retry: bool = False) -> tuple[str, str]:
    """The reason (a key of REMEDIES) and the server's own words. Status 200 is an error sent as a success."""
    if isinstance(body, list) and body:  # Gemini
        body = body[0]
    body = table(body).get("error") or body
    error = table(body)
    words = str(error.get("message") or body or "no explanation")
    if cause := table(error.get("metadata")).get("raw"):  # OpenRouter's message is only "Provider returned error"
        words = f"{words}: {cause}"
    codes = f"{error.get('code')} {error.get('type')} {table(error.get('details')).get('error_code')}".lower()
    if status == 200 and error.get("code") in (402, 429):
        status = error["code"]
    if status >= 500:
        return _BY_STATUS.get(status, "server-error"), words
    # By code alone, because an ordinary rate limit's words can mention quota and billing.
    if _CREDIT_CODE.search(codes):
        return "credit", words
    signs = f"{codes} {words[:2000].lower()}"
    reason = next((reason for reason, pattern in _SIGNS if pattern.search(signs)), _BY_STATUS.get(status))
    return reason or ("server-error" if should_retry else "bad-request"), words


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that the server asks to be left alone, if it says."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        value = headers.get(name, "")
        try:
            seconds = float(value) * unit
        except ValueError:
            try:
                seconds = parsedate_to_datetime(value).timestamp() - time.time()
            except (ValueError, OverflowError):
                continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    return None
