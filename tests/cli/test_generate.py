from pathlib import Path

import pytest
import torch
from transformers import AutoTokenizer

from fairseq_ext import ScoringOptions, generate_lists, read_lists
from fairseq_ext.models import family_part
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation.generator import EngineDecoder
from fairseq_ext.models.writer import model_family
from tests.lm.models import save_tiny_lm, stock
from tests.support import WORDS
from tests.translation.models import save_translation_model, save_word_translator

SOURCES = ["a house", "", "the old cat", "no", "one more line", "a house"]


@pytest.fixture
def command(cli, tmp_path):
    Path("source").write_text("\n".join(SOURCES))
    model = save_translation_model(tmp_path / "model", "nllb")
    languages = "--source-lang eng_Latn --target-lang deu_Latn"
    return f"generate --hf-model {model} --source source {languages} --beam 3 --max-length 8"


def test_lists_come_in_source_order_ready_to_rerank(cli, command):
    Path("lists").write_text(cli(command).stdout, encoding="utf-8")
    lists = list(read_lists("lists"))
    assert [(n.source, len(n.texts)) for n in lists] == [(s, 3 if s else 1) for s in SOURCES]
    assert lists[0].texts == lists[5].texts and lists[1].texts == [""]
    assert cli("rerank --nbest lists").stdout.splitlines() == [n.texts[0] for n in lists]


def test_an_interrupted_run_resumes_to_the_same_samples(cli, command, monkeypatch):
    command += " --sampling --epsilon 0.001 --batch-size 2"
    unbroken = cli(command).stdout
    assert cli(f"{command} --seed 2").stdout != unbroken
    generate, calls = EngineDecoder.__call__, []

    def interrupted(*arguments, **settings):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return generate(*arguments, **settings)

    monkeypatch.setattr(EngineDecoder, "__call__", interrupted)
    assert "keeps 3 lists" in cli(f"{command} --output lists", status=130).stderr
    assert not Path("lists").exists()
    partial = Path("lists.partial")
    partial.write_bytes(partial.read_bytes()[:-20])  # As a kill in mid-write would leave it.

    assert "another model" in cli(f"{command} --seed 2 --output lists", status=1).stderr
    assert "2 of 6 lists are done" in cli(f"{command} --output lists").stderr
    assert Path("lists").read_text(encoding="utf-8") == unbroken
    assert len(calls) == 3 + 2 and not partial.exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--temperature 0.5", "Add --sampling"),
        ("--sampling --top-p 2", "out of range"),
        ("--hf-model ./absent", "no such folder"),
    ],
)
def test_bad_input_leaves_no_file(cli, command, flags, message):
    assert message in cli(f"{command} {flags} --output lists", status=1).stderr
    assert not list(Path().glob("lists*"))


@pytest.mark.parametrize("is_chat", [False, True])
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_causal_lm_samples_with_the_scores_of_a_plain_pass(cli, tmp_path, family, is_chat):
    folder = save_tiny_lm(tmp_path / "lm", family)
    (folder / "chat_template.jinja").write_text("<s>{{ messages[0].content }} :\n{{ '' }}")
    Path("source").write_text("w1\nw2 w3 w4 w5\n")
    flags = "--sampling --epsilon 0.002 --beam 12 --max-length 9" + " --chat-template" * is_chat
    command = f"generate --hf-model {folder} --source source {flags} --prompt"
    output = cli(command, "w0 {source} : ").stdout
    assert (
        output
        == cli(command, "w0 {source} : ").stdout
        != cli(command, "w0 {source} : ", "--seed", 2).stdout
    )
    Path("lists").write_text(output)
    lists = list(read_lists("lists"))
    assert [len(nbest.texts) for nbest in lists] == [12, 12] and lists[0].extra == {
        "search": "sampling"
    }
    assert is_chat or not any("\n" in text for nbest in lists for text in nbest.texts)
    assert any(h.extra == {"finish_reason": "length"} for h in lists[0].hypotheses)

    # One greedy token, whose probability a plain pass gives whatever the padding was.
    Path("lists").write_text(
        cli(
            command.replace(flags, "--beam 1 --max-length 1" + " --chat-template" * is_chat),
            "w0 {source} : ",
        ).stdout
    )
    tokenizer = AutoTokenizer.from_pretrained(folder)
    for nbest in read_lists("lists"):
        start = "<s>" if is_chat or family == "llama" else tokenizer.eos_token
        ids = tokenizer.encode(f"{start}w0 {nbest.source} :" + "  :\n" * is_chat)
        best = stock(folder)(torch.tensor([ids])).logits[0, -1].log_softmax(0).max().item()
        assert nbest.hypotheses[0].features["log_probability"] == pytest.approx(best, abs=1e-4)


def test_only_a_source_of_one_line_ends_at_a_line_break(cli, tmp_path):
    folder = save_tiny_lm(tmp_path / "lm", "gpt2")
    Path("source").write_text('{"source": "w1"}\n{"source": "w1\\nw2"}\n')
    flags = "--sampling --beam 64 --max-length 40 --prompt {source}:"
    cli(f"generate --hf-model {folder} --source source {flags} --output lists")
    assert [any("\n" in text for text in n.texts) for n in read_lists("lists")] == [False, True]


@pytest.mark.parametrize("save", [save_tiny_lm, save_word_translator])
def test_both_kinds_of_model_write_on_when_they_get_more_room(tmp_path, save):
    spec = ModelSpec.parse(save(tmp_path), "{source}:")
    kind = family_part(model_family(spec), "generator:Generator")
    generate = kind(spec, ScoringOptions("cpu", "fp32"), Search(1), [])
    segments = generate.reader.source("bad w1").segments
    [[short]], [[long]] = (generate(segments, [1], stretch) for stretch in (1, 2))
    assert long.text.startswith(short.text) and len(long.text) > len(short.text)


def test_a_causal_lm_finishes_a_translation_with_four_times_its_sources_tokens(
    tmp_path, monkeypatch
):
    source, answer = " ".join(WORDS[:12]), "w" + "".join(map(str, range(10, 35)))
    tokenizer = AutoTokenizer.from_pretrained(save_tiny_lm(tmp_path))
    spelled = tokenizer.convert_tokens_to_ids([*answer, tokenizer.eos_token])

    def run(search, model, ids, *_, max_new_tokens, **__):
        return torch.cat([ids, torch.tensor([spelled[:max_new_tokens]])], 1)

    monkeypatch.setattr(Search, "run", run)
    [nbest] = generate_lists(tmp_path, [source], prompt="{source}:", beam=1)
    assert nbest.texts == [answer] and not nbest.hypotheses[0].extra
