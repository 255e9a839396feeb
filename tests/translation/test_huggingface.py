import random

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from fairseq_ext import FeatureSpec, Hypothesis, InputError, NBestList, ScoringOptions
from fairseq_ext.engine.architectures import ARCHITECTURES
from fairseq_ext.engine.output_layer import OutputLayer
from fairseq_ext.engine.trees.log_probabilities import sum_log_probabilities
from fairseq_ext.features.spec import load_feature
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation import huggingface
from fairseq_ext.models.writer import Writer
from tests.translation.models import LANGUAGES, save_translation_model, stock_text

CPU = ScoringOptions(device="cpu")
LISTS = [
    NBestList(0, [Hypothesis(text) for text in ("ein haus", "", "ein haus", "das da")], "a house"),
    NBestList(1, [], "nothing"),
    NBestList(2, [Hypothesis("katze"), Hypothesis("die alte katze")], "the old cat"),
]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: save_translation_model(tmp_path_factory.mktemp(name), name) for name in LANGUAGES}


def load(name):
    return huggingface.load_translator(
        ModelSpec.parse(name, ""), torch.device("cpu"), torch.float32
    )


def score_pairs(network, reader, sources, targets):
    pairs = list(zip(sources, map(reader.as_text, targets), strict=True))
    return sum_log_probabilities(network, pairs)


def stock(folder, languages):
    codes = dict(zip(("src_lang", "tgt_lang"), languages, strict=True)) if languages[0] else {}
    tokenizer = AutoTokenizer.from_pretrained(folder, **codes)
    return AutoModelForSeq2SeqLM.from_pretrained(folder), tokenizer


@pytest.mark.parametrize("kind", ["forward", "channel"])
@pytest.mark.parametrize("family", LANGUAGES)
def test_scores_equal_the_stock_model_on_each_pair_alone(folders, monkeypatch, family, kind):
    monkeypatch.setattr(huggingface.EncoderDecoder, "batch_tokens", 70)
    step = 1 if kind == "forward" else -1
    model, tokenizer = stock(folders[family], LANGUAGES[family][::step])
    options = dict(zip(("source-lang", "target-lang"), LANGUAGES[family], strict=True))
    options = {"prompt": "say {text} now"} if family == "t5" else options
    scorer = load_feature(FeatureSpec(kind, folders[family], options=options), CPU)

    for nbest, scores in zip(LISTS, scorer.score(LISTS), strict=True):
        expected = []
        for text in nbest.texts:
            given, wanted = (nbest.source, text)[::step]
            given = f"say {given} now" if family == "t5" else given
            batch = tokenizer(given, text_target=wanted, return_tensors="pt")
            labels = batch["labels"][0]
            terms = model(**batch).logits[0].log_softmax(-1)[range(len(labels)), labels]
            is_code = torch.tensor(["_" in t for t in tokenizer.convert_ids_to_tokens(labels)])
            expected.append(terms[~is_code].sum().item())
        assert scores == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("family", ["t5", "mt5", "bart", "m2m_100", "marian", "mbart"])
def test_a_shared_beginning_is_decoded_once_with_the_same_result(tmp_path, monkeypatch, family):
    name = save_translation_model(tmp_path, "t5", architecture=family)
    network, reader = load(name)
    stock_model = AutoModelForSeq2SeqLM.from_pretrained(name)
    draw = random.Random(1)
    sources = [draw.choice([(5, 6, 1), (7, 8, 9, 10, 1)]) for _ in range(40)]
    targets = [(*[4] * 12, *draw.choices([5, 6], k=draw.randrange(6)), 1) for _ in sources]
    decoded, predict = [], OutputLayer.__call__

    def count_nodes(layer, states, targets, nodes):
        decoded.append(len(nodes.unique()))
        return predict(layer, states, targets, nodes)

    assert network.is_packed
    monkeypatch.setattr(OutputLayer, "__call__", count_nodes)
    found = score_pairs(network, reader, sources, targets)
    assert 0 < sum(decoded) < sum(map(len, targets)) / 3
    for source, target, score in zip(sources, targets, found, strict=True):
        loss = stock_model(torch.tensor([source]), labels=torch.tensor([target])).loss
        assert score == pytest.approx(-loss.item() * len(target), abs=1e-3)


@pytest.mark.parametrize("family", ["t5", "m2m_100", "pegasus"])
def test_a_padding_token_in_a_text_and_an_unknown_family_score_as_in_the_stock_model(
    tmp_path, family
):
    name = save_translation_model(tmp_path, "t5", architecture=family)
    network, reader = load(name)
    stock_model = AutoModelForSeq2SeqLM.from_pretrained(name)
    sources, targets = [(5, 0, 6, 1), (5, 0, 6, 1), (7, 1)], [(4, 0, 5, 1), (4, 6, 1), (4, 1)]
    found = score_pairs(network, reader, sources, targets)
    assert network.is_packed == (family in ARCHITECTURES)
    for source, target, score in zip(sources, targets, found, strict=True):
        loss = stock_model(torch.tensor([source]), labels=torch.tensor([target])).loss
        assert score == pytest.approx(-loss.item() * len(target), abs=1e-3)


@pytest.mark.parametrize("family", LANGUAGES)
@pytest.mark.parametrize("has_table", [True, False])
def test_beam_search_gives_the_stock_models_hypotheses(folders, family, has_table, monkeypatch):
    if not has_table:
        monkeypatch.setattr("fairseq_ext.models.translation.huggingface.ARCHITECTURES", {})
    model, tokenizer = stock(folders[family], LANGUAGES[family])
    start = "decoder_start_token_id" if family == "mbart" else "forced_bos_token_id"
    code = {} if family == "t5" else {start: tokenizer.convert_tokens_to_ids(LANGUAGES[family][1])}
    spec, sources = (
        ModelSpec(folders[family], None, None, *LANGUAGES[family]),
        ["a house", "the old cat"],
    )
    writer = Writer(spec, Search(3, max_length=8, prune=False), sources, CPU)
    lists = [nbest.hypotheses for nbest in sorted(writer.write(sources), key=lambda n: n.id)]
    code["forced_eos_token_id"] = None
    for source, hypotheses in zip(sources, lists, strict=True):
        inputs = tokenizer(source, return_tensors="pt")
        rows = model.generate(**inputs, num_beams=3, num_return_sequences=3, max_length=9, **code)
        texts = [stock_text(tokenizer, row) for row in rows]
        assert sorted(h.text for h in hypotheses) == sorted(texts)
        order = [(bool(h.extra), -h.score) for h in hypotheses]
        assert order == sorted(order)


def test_a_long_text_is_scored_whole_or_else_refused(folders):
    lists = [NBestList(0, [Hypothesis("a " * 600 + end) for end in "ab"], "b")]
    [scores] = load_feature(FeatureSpec("forward", folders["t5"]), CPU).score(lists)
    assert scores[0] != scores[1]
    spec = FeatureSpec(
        "forward", folders["mbart"], options={"source-lang": "en_XX", "target-lang": "de_DE"}
    )
    with pytest.raises(InputError, match="cannot read 2 texts"):
        load_feature(spec, CPU).score(lists)
    [scores] = load_feature(spec, ScoringOptions("cpu", cut_long_texts=True)).score(lists)
    assert scores[0] == scores[1]


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("nllb", {}, "needs languages"),
        ("nllb", {"source-lang": "eng_Latn", "target-lang": "de"}, "no language 'de'.*deu_Latn"),
        ("mbart50", {"source-lang": "en_XX", "target-lang": "de"}, "no language 'de'.*de_DE"),
        ("t5", {"target-lang": "de"}, "takes no language codes"),
        ("t5", {"tokenizer": "moses"}, "only a fairseq model takes a tokenizer"),
    ],
)
def test_wrong_options_are_refused(folders, family, options, message):
    with pytest.raises(InputError, match=message):
        load_feature(FeatureSpec("forward", folders[family], options=options), CPU)


def test_a_model_of_another_kind_is_refused(folders, encoder_folder):
    with pytest.raises(InputError, match="not an encoder-decoder"):
        load_feature(FeatureSpec("forward", str(encoder_folder)), CPU)
    with pytest.raises(InputError, match="not a sentence encoder"):
        load_feature(FeatureSpec("similarity", folders["t5"]), CPU)
