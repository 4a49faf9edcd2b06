"""Loads a transformers model and answers batches with it. Everything here blocks, so call it from a thread."""

import hashlib
import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from abjudge.content import digest
from abjudge.models.gather import Outcome
from abjudge.models.plain import flatten
from abjudge.models.text import finish
from abjudge.models.types import CallError, Reply, Request, Usage

DEFAULT_MAX_TOKENS = 1024
_WORTH_SHARING = 32  # tokens of a common prefix
_LOADING = threading.Lock()
_COMPUTING = threading.Lock()  # one model already uses every core, and a tokenizer is not thread-safe
_loaded: dict[Path | str, tuple[object, "Weights"]] = {}


def load(source: Path | str, token: str | None) -> "Weights":
    """The model in a folder or on the Hub, loaded once a process, or again if the folder's files have changed."""
    files = sorted(file for file in source.iterdir() if file.is_file()) if isinstance(source, Path) else []
    stamp = [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    with _LOADING:
        if source not in _loaded or _loaded[source][0] != stamp:
            _loaded.pop(source, None)
            with _quiet():
                _loaded[source] = stamp, Weights(str(source), token, digest(*map(_hash, files)) if files else None)
        return _loaded[source][1]


def _hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _revision(name: str) -> str | None:
    """The commit that was just downloaded, which names its folder in the Hub's cache."""
    from transformers.utils.hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json")
    return Path(config).parent.name if isinstance(config, str) else None


@contextmanager
def _quiet() -> Iterator[None]:
    """Keeps the library's bars and notices from tearing our own progress display."""
    from transformers import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


class Weights:
    def __init__(self, source: str, token: str | None, version: str | None) -> None:
        # Torch's threads spin while they wait, which is several times slower once anything else wants a core.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        import torch
        from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

        options = {"token": token or None, "trust_remote_code": False}
        config = AutoConfig.from_pretrained(source, **options)
        self._seq2seq: bool = config.is_encoder_decoder
        self._version = version or _revision(source)
        self._tokenizer = AutoTokenizer.from_pretrained(source, **options)
        gpu = torch.cuda.is_available()
        model, report = (AutoModelForSeq2SeqLM if self._seq2seq else AutoModelForCausalLM).from_pretrained(
            source, dtype="auto" if gpu else torch.float32, output_loading_info=True, **options
        )
        if report["missing_keys"]:  # the library would fill them at random, and the answers would be noise
            raise ValueError(f"It is not a text generator: it lacks weights such as {min(report['missing_keys'])}.")
        self._model = model.to("cuda" if gpu else "cpu").eval()
        self._config = config.get_text_config()
        self._context: int = getattr(self._config, "max_position_embeddings", None) or self._tokenizer.model_max_length
        ends = model.generation_config.eos_token_id
        self._ends = list({*(ends if isinstance(ends, list) else [ends]), self._tokenizer.eos_token_id} - {None})
        self._pad: int = self._tokenizer.pad_token_id or 0

    def answer(self, requests: Sequence[Request], stop: threading.Event) -> list[Outcome]:
        """One outcome a request. Once `stop` is set it returns early, with outcomes that must not be used."""
        import torch

        outcomes: dict[int, Outcome] = {}
        batches: dict[str, dict[int, list[int]]] = defaultdict(dict)
        with _COMPUTING, torch.inference_mode():
            for at, request in enumerate(requests):
                try:
                    prompt = self._encode(request)
                    batches[digest(request.yes_no, self._settings(request, prompt))][at] = prompt
                except CallError as error:
                    outcomes[at] = error
            for batch in batches.values():
                if stop.is_set():
                    return []
                alike = self._batch([requests[at] for at in batch], list(batch.values()), stop)
                outcomes.update(zip(batch, alike, strict=True))
        return [outcomes[at] for at in range(len(requests))]

    def _encode(self, request: Request) -> list[int]:
        from jinja2 import TemplateError

        tokenizer, text = self._tokenizer, flatten(request.messages)
        if templated := bool(tokenizer.chat_template):
            options = {"tokenize": False, "add_generation_prompt": True}
            try:
                text = tokenizer.apply_chat_template(list(request.messages), **options)
            except TemplateError:  # some have no system role, or insist that turns alternate
                text = tokenizer.apply_chat_template([{"role": "user", "content": text}], **options)
        return list(tokenizer.encode(text, add_special_tokens=not templated, verbose=False)) or [self._pad]

    def _settings(self, request: Request, prompt: list[int]) -> dict[str, Any]:
        """The arguments of `generate`. Requests can share a batch when these are equal."""
        model = request.model
        wanted = 1 if request.yes_no else model.max_tokens
        room = self._context - (0 if self._seq2seq else len(prompt))
        if len(prompt) > self._context or room < (wanted or 1):
            answer = "" if self._seq2seq else f", and {wanted or 1:,} for the answer"
            raise CallError("prompt-too-long", f"{len(prompt):,} tokens{answer}; the model holds {self._context:,}")
        settings = {"do_sample": False, "max_new_tokens": wanted or min(request.cap or DEFAULT_MAX_TOKENS, room)}
        if request.yes_no:
            return {**settings, "output_logits": True}
        sampling = {"do_sample": True, "temperature": model.temperature} if model.temperature else {}
        return {**settings, **sampling, **(model.extra or {})}

    def _batch(self, requests: list[Request], prompts: list[list[int]], stop: threading.Event) -> list[Outcome]:
        import torch

        inputs = self._inputs(prompts, share=not requests[0].model.extra)
        output = self._model.generate(
            **inputs,
            **{
                "num_beams": 1,
                "max_length": None,
                "forced_eos_token_id": None,  # it would hide a cut-off
                "eos_token_id": self._ends or None,
                "pad_token_id": self._pad,
                **self._settings(requests[0], prompts[0]),
            },
            return_dict_in_generate=True,
            stopping_criteria=[lambda ids, *_, **__: torch.full((len(ids),), stop.is_set(), device=ids.device)],
        )
        if requests[0].yes_no:
            logits = output.logits[0].double()
            yes, no = (logits[:, self._spellings(word)].logsumexp(1) for word in ("yes", "no"))
            return [
                Reply(repr(chance), version=self._version, usage=Usage(len(prompt), 1))
                for chance, prompt in zip((yes - no).sigmoid().tolist(), prompts, strict=True)
            ]
        written = output.sequences[:, 1 if self._seq2seq else inputs["input_ids"].shape[1] :].tolist()
        return [self._outcome(*row) for row in zip(requests, prompts, written, strict=True)]

    def _inputs(self, prompts: list[list[int]], *, share: bool) -> dict[str, Any]:
        """The padded batch. A prefix that all share, such as an arm's prompt, is computed once."""
        import torch

        shared = self._shared_prefix(prompts) if share else 0
        width = max(map(len, prompts))

        def padded(row: list[int], filler: int) -> list[int]:
            at = len(row) if self._seq2seq else shared  # a decoder continues from the last column
            return [*row[:at], *[filler] * (width - len(row)), *row[at:]]

        ids = torch.tensor([padded(prompt, self._pad) for prompt in prompts], device=self._model.device)
        mask = torch.tensor([padded([1] * len(prompt), 0) for prompt in prompts], device=self._model.device)
        inputs = {"input_ids": ids, "attention_mask": mask}
        if shared:
            inputs["cache"] = self._model.base_model(ids[:1, :shared], use_cache=True).cache
            inputs["cache"].batch_repeat_interleave(len(prompts))
        return inputs

    def _shared_prefix(self, prompts: list[list[int]]) -> int:
        # Padding goes after the prefix, which only full attention with rotary positions is known to ignore.
        config = self._config
        full = {*(getattr(config, "layer_types", None) or [])} <= {"full_attention"}
        safe = config.model_type in ("llama", "qwen2", "qwen3", "smollm3") and full
        if not safe or len(prompts) < 2 or self._model.generation_config.use_cache is False:
            return 0
        shortest = min(map(len, prompts)) - 1
        shared = next((at for at in range(shortest) if len({prompt[at] for prompt in prompts}) > 1), shortest)
        return shared if shared >= _WORTH_SHARING else 0

    def _spellings(self, word: str) -> list[int]:
        """The tokens that spell the word in one piece, or else the first piece of it."""
        forms = (word, word.title(), f" {word}", f" {word.title()}")
        pieces = [self._tokenizer.encode(form, add_special_tokens=False) for form in forms]
        whole = {piece[0] for piece in pieces if len(piece) == 1} - {self._tokenizer.unk_token_id}
        return list(whole) or pieces[0][:1]

    def _outcome(self, request: Request, prompt: list[int], written: list[int]) -> Outcome:
        end = next((at for at, token in enumerate(written) if token in self._ends), None)
        text = self._tokenizer.decode(written[:end], skip_special_tokens=True).strip()
        usage = Usage(len(prompt), len(written) if end is None else end + 1)
        try:
            return finish(request, text, truncated=end is None, refused=False, version=self._version, usage=usage)
        except CallError as error:
            return error
