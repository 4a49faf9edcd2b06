"""`local/…`, on tiny models with random weights. ABJUDGE_TEST_LOCAL=1 also runs the demo on the real ones."""

import asyncio
import os
import shutil
from importlib.util import find_spec

import pytest

import abjudge
from abjudge.content import BUILTIN
from abjudge.models import local, weights
from abjudge.models.types import CallError, Model, Request, Usage

needs_torch = pytest.mark.skipif(not find_spec("torch") or not find_spec("transformers"), reason="no local extra")
WORDS = ["<pad>", "</s>", "<unk>", "yes", "no", "user", "assistant", *(f"w{n}" for n in range(60))]
TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"
    "{{ m.role }} {{ m.content }} {% endfor %}assistant"
)
CONTEXT = 128
kinds = pytest.mark.parametrize("kind", ["chat", "plain", "seq2seq"])


def build(folder, kind, seed=0):
    """A model that never stops of its own accord, so every answer runs to the cap."""
    import torch
    import transformers as hf
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=words, model_max_length=CONTEXT, **special)
    tokenizer.chat_template = TEMPLATE if kind == "chat" else None
    size = {"vocab_size": len(WORDS), "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    size |= {"bos_token_id": None, "eos_token_id": 1}
    causal = size | {"max_position_embeddings": CONTEXT, "initializer_range": 0.5}
    torch.manual_seed(seed)
    if kind == "chat":
        model = hf.LlamaForCausalLM(hf.LlamaConfig(**causal, intermediate_size=32))
    elif kind == "plain":
        model = hf.GPT2LMHeadModel(hf.GPT2Config(**causal))
    else:
        config = hf.T5Config(**size, num_decoder_layers=2, d_kv=8, d_ff=32, decoder_start_token_id=0)
        model = hf.T5ForConditionalGeneration(config)
    model.generation_config.update(suppress_tokens=[0, 1, 2], use_cache=None)  # most published models leave it unset
    model.save_pretrained(folder / kind)
    tokenizer.save_pretrained(folder / kind)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for kind in ("chat", "plain", "seq2seq"):
        build(folder, kind)
    return folder


def ask(folder, kind, *texts, yes_no=False, cap=None, system=None, **settings):
    model = Model(id=f"local/{kind}", **settings)
    opening = [{"role": "system", "content": system}] if system else []
    requests = [Request(model, [*opening, {"role": "user", "content": text}], None, yes_no, cap) for text in texts]

    async def main():
        provider = local.connect(model, folder, {})
        try:
            return await asyncio.gather(*map(provider.call, requests), return_exceptions=True)
        finally:
            await provider.close()

    return asyncio.run(main())


def words(count, start=0):
    return " ".join(f"w{(start + n) % 60}" for n in range(count))


@needs_torch
@kinds
@pytest.mark.parametrize("prefix", ["", words(40)])
def test_a_batch_answers_as_single_calls_do(folder, kind, prefix, monkeypatch, capfd):
    texts = [f"{prefix} {words(length, length)}" for length in (1, 9, 4, 17)]
    alone = [ask(folder, kind, text, max_tokens=6)[0] for text in texts]
    batches, run = [], weights.Weights._batch
    monkeypatch.setattr(weights.Weights, "_batch", lambda *given: batches.append(len(given[1])) or run(*given))

    assert ask(folder, kind, *texts, max_tokens=6) == alone
    assert batches == [4]
    assert all(reply.stop == "cut-off" and len(reply.text.split()) == reply.usage.output == 6 for reply in alone)
    assert capfd.readouterr().out == ""


@needs_torch
def test_a_shared_prefix_is_read_once(folder):
    model, shapes = weights.load(folder / "chat", None)._model, []
    with model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: shapes.append(tuple(ids[0].shape))):
        ask(folder, "chat", f"{words(40)} w1", f"{words(40)} w2", max_tokens=1)

    assert shapes == [(1, 41), (2, 2)]


@needs_torch
@kinds
def test_yes_or_no_is_a_probability_whatever_the_batch(folder, kind):
    texts = [f"{words(40)} w1", f"{words(40)} {words(12, 5)}"]

    together = [float(reply.text) for reply in ask(folder, kind, *texts, yes_no=True)]

    assert together == pytest.approx([float(ask(folder, kind, text, yes_no=True)[0].text) for text in texts], abs=1e-4)
    assert 0 < min(together) < max(together) < 1


@needs_torch
def test_the_probability_is_of_yes_against_no(folder):
    import torch
    from transformers import AutoModelForCausalLM

    logits = AutoModelForCausalLM.from_pretrained(folder / "plain")(torch.tensor([[WORDS.index("w7")]])).logits
    yes, no = logits[0, -1].softmax(0)[[WORDS.index("yes"), WORDS.index("no")]].tolist()

    assert float(ask(folder, "plain", "w7", yes_no=True)[0].text) == pytest.approx(yes / (yes + no), abs=1e-5)


@needs_torch
@pytest.mark.parametrize(("kind", "tokens"), [("chat", 5), ("plain", 3)])
def test_a_system_prompt_is_kept_where_the_model_has_no_place_for_one(folder, kind, tokens):
    assert ask(folder, kind, "w1", system="w2 w3", max_tokens=2)[0].usage == Usage(tokens, 2)


@needs_torch
@kinds
def test_a_prompt_that_is_too_long_fails_alone(folder, kind):
    long, short = ask(folder, kind, words(CONTEXT + 1), words(CONTEXT - 10), max_tokens=2)

    assert (long.reason, short.stop) == ("prompt-too-long", "cut-off")


@needs_torch
def test_a_cut_off_that_the_user_did_not_ask_for_is_no_answer(folder):
    [capped], [full] = ask(folder, "plain", "w1", cap=3), ask(folder, "plain", words(CONTEXT - 2))

    assert (capped.reason, capped.usage) == ("truncated", Usage(1, 3))
    assert (full.reason, full.usage.output) == ("truncated", 2)


@needs_torch
def test_an_answer_ends_at_the_stop_token(folder):
    first = ask(folder, "chat", "w1", max_tokens=1)[0].text
    stop_second = {"sequence_bias": [[[WORDS.index(first), 1], 100.0]], "suppress_tokens": [0]}

    [reply] = ask(folder, "chat", "w1", extra=stop_second)

    assert (reply.text, reply.stop, reply.usage.output) == (first, "complete", 2)


@needs_torch
def test_answers_vary_only_with_a_temperature(folder):
    def distinct(**settings):
        return len({reply.text for reply in ask(folder, "chat", *["w1"] * 8, max_tokens=8, **settings)})

    assert distinct() == distinct(temperature=0) == 1 < distinct(temperature=2)


@needs_torch
def test_weights_load_once_until_they_change(tmp_path):
    build(tmp_path, "plain")
    [before], loaded = ask(tmp_path, "plain", "w1", max_tokens=1), weights.load(tmp_path / "plain", None)
    ask(tmp_path, "plain", "w1", max_tokens=2)
    assert weights.load(tmp_path / "plain", None) is loaded

    build(tmp_path, "plain", seed=1)

    assert ask(tmp_path, "plain", "w1", max_tokens=1)[0].version != before.version


@needs_torch
def test_a_broken_model_or_setting_says_what_to_fix(folder, tmp_path):
    (shutil.copytree(folder / "chat", tmp_path / "chat") / "model.safetensors").write_text("half a download")

    [broken], [unknown] = ask(tmp_path, "chat", "w1"), ask(folder, "chat", "w1", extra={"warmth": 1})

    assert (broken.reason, unknown.reason) == ("bad-model", "bad-request")
    assert "could not be loaded" in broken.detail and "warmth" in unknown.detail


@needs_torch
def test_a_time_out_frees_the_model(folder):
    assert isinstance(late := ask(folder, "seq2seq", "w1", max_tokens=120, timeout=0.001)[0], CallError)
    assert late.reason == "timeout"
    assert ask(folder, "seq2seq", "w1", max_tokens=1)[0].text


def test_a_missing_extra_and_a_missing_folder_are_problems(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "find_spec", lambda name: None)

    extra, missing = local.problems(Model(id="local/./tuned"), tmp_path, {})

    assert '".[local]"' in extra and str(tmp_path / "tuned") in missing


@needs_torch
@pytest.mark.skipif(os.environ.get("ABJUDGE_TEST_LOCAL") != "1", reason="set ABJUDGE_TEST_LOCAL=1: downloads 1.3 GB")
def test_the_demo_finds_its_planted_effect(tmp_path):
    result = abjudge.run(shutil.copytree(BUILTIN / "examples" / "demo", tmp_path / "demo") / "abjudge.toml")

    overall = {row.scope: row for row in result.comparisons if row.subject == "all"}
    assert overall["target"].verdict == "better"
    assert overall["negative-control"].ties == overall["negative-control"].tasks
