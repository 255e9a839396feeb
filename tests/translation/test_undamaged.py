"""Markup, characters and terms come through models that know nothing of them."""

import random
import re

import pytest

from fairseq_ext import FeatureSpec, Hypothesis, NBestList, Reranker, ScoringOptions
from fairseq_ext.evaluation.review import Choice
from fairseq_ext.features.spec import load_feature
from fairseq_ext.models.drafting import Drafting
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation.network import TranslationReranker
from fairseq_ext.models.writer import Writer
from fairseq_ext.text.markup import breaks_markup
from fairseq_ext.text.masking.segment import Request
from tests.families.chat_models import CHAT_MODELS, save_chat_model
from tests.families.translators import TRANSLATORS
from tests.text.marked_texts import marked_text
from tests.text.test_masking import read

EXACT = ScoringOptions("cpu", "fp32")
CHAT = next(iter(CHAT_MODELS))


@pytest.fixture(scope="module")
def specs(tmp_path_factory):
    found = {}
    for name in ("marian", "nllb", "t5"):
        save, options = TRANSLATORS[name]
        save(folder := tmp_path_factory.mktemp(name))
        found[name] = ModelSpec.parse(folder, **options)
    save_chat_model(folder := tmp_path_factory.mktemp("lm"), CHAT_MODELS[CHAT])
    return found | {"lm": ModelSpec.parse(folder, **CHAT_MODELS[CHAT].options)}


def write(spec, sources, terms=(), **search):
    writer = Writer(spec, Search(**{"beam": 3, "max_length": 40, **search}), [], EXACT)
    return sorted(writer.write(sources, terms=terms), key=lambda nbest: nbest.id)


@pytest.mark.parametrize(
    ("family", "sampling"), [("marian", False), ("nllb", False), ("t5", True), ("lm", False)]
)
def test_random_markup_and_characters_all_come_back(specs, family, sampling):
    rng = random.Random(3)
    texts = [marked_text(rng) for _ in range(12)]
    lists = write(specs[family], [text for text, _ in texts], sampling=sampling, max_length=24)
    for (source, kept), nbest in zip(texts, lists, strict=True):
        # A model of bytes can write any character, so only markup is forced on it.
        kept = [each for each in kept if family != "lm" or each.isascii()]
        for text in nbest.texts:
            # A repair may put a tag between two Chinese characters, as between two words.
            kept = [part for each in kept for part in (each if each == "東京" else [each])]
            assert all(text.count(each) >= kept.count(each) for each in kept), (source, text)
            assert not breaks_markup(text, source)
            assert all(text[at] == source[at] for at in (0, -1) if source[at] in " \t\u200b")


@pytest.mark.parametrize("family", ["marian", "nllb"])
def test_the_search_itself_writes_the_markup(specs, family, monkeypatch):
    monkeypatch.delattr("fairseq_ext.models.assembling.repair")
    [nbest] = write(specs[family], ["the {old} cat <b>sleeps</b> in a house"])
    assert all(re.search("<b>.+</b>", text) and "{old}" in text for text in nbest.texts)


def test_a_repair_asks_for_a_review(specs):
    [nbest] = write(specs["lm"], ["the {old} cat sleeps"])
    [ranking] = Reranker().rank([nbest])
    choice = Choice.of(ranking, ranking.best, None)
    assert "{old}" in choice.text and "repaired" in choice.faults and choice.review


@pytest.mark.parametrize("family", ["marian", "nllb"])
def test_the_search_proposes_the_terms(specs, family):
    sources, terms = ["the old cat"] * 2, [{"cat": ["katze"]}, {}]
    with_terms, without = write(specs[family], sources, terms, beam=4)
    assert "katz" in with_terms.texts[0] and not any("katz" in text for text in without.texts)


@pytest.mark.parametrize("family", ["marian", "nllb", "lm"])
def test_a_line_with_nothing_to_translate_is_copied(specs, family):
    sources = ["7", " * * *", "\u200b", "  ", "%s: {count}"]
    assert [nbest.texts for nbest in write(specs[family], sources)] == [[each] for each in sources]


def test_scoring_and_training_see_the_segments_and_masks_that_the_search_sees(specs):
    spec = specs["t5"]
    scorer = load_feature(
        FeatureSpec("forward", spec.name, options={"prompt": "translate to: "}), EXACT
    )
    whole = NBestList(0, [Hypothesis(" die {a} katze\nein haus")], " the {a} c\xadat\na house")
    [mask] = [each.text for each in scorer.reader.source(whole.source).segments[0].kept]
    pairs = [(f"the {mask} cat", f"die {mask} katze"), ("a house", "ein haus")]
    parts = scorer.score([NBestList(0, [Hypothesis(text)], source) for source, text in pairs])
    assert scorer.score([whole])[0] == pytest.approx(sum(parts), rel=1e-5)

    network = TranslationReranker.from_pretrained(spec).eval()
    tokens = sum(len(ids) - 1 for _, (ids, _) in scorer.reader.read(pairs)[0])
    found = network(network.layout.collate(network.layout.tokenize([whole])))
    assert found.item() == pytest.approx(sum(parts)[0] / tokens, rel=1e-4)


class Scripted:
    """A model that answers from a table, in which the better answer stands first."""

    def __init__(self, answers):
        self.answers, self.reader = answers, self

    def source(self, text, **settings):
        return read(text, **settings)

    def __call__(self, segments, seeds, stretch):
        return [
            [
                Hypothesis(text, -rank, {"log_probability": -rank})
                for rank, text in enumerate(own, 1)
            ]
            for own in (self.answers[segment.masked] for segment in segments)
        ]


def scripted(source, answers, terms=None):
    [found] = Drafting(Scripted(answers), 8, Search(3)).translate(
        [Request(source, terms or {})], [1]
    )
    return [hypothesis.text for hypothesis in found]


def test_a_doubtful_stop_is_cut_only_if_a_sentence_would_be_dropped():
    parts = {"hi.": ["Hallo du."], "how is it?": ["Wie geht es?"]}
    for whole, expected in [
        ("Wie geht es?", "Hallo du. Wie geht es?"),
        ("Hallo du, wie geht es?",) * 2,
    ]:
        assert scripted("hi. how is it?", parts | {"hi. how is it?": [whole]}) == [expected]


def test_a_model_that_cannot_be_constrained_reads_the_term_in_its_source():
    answers = {"Files open": ["Akten auf"], "Datei open": ["Dateien auf"]}
    assert scripted("Files open", answers, {"file": ["Datei"]}) == ["Dateien auf"]


class Spelling(Scripted):
    """A model with a token for each word of the source, and for each letter of its answer."""

    def __init__(self, answers, search):
        super().__init__(answers)
        self.search, self.calls = search, 0

    def __call__(self, segments, seeds, stretch):
        self.calls += 1
        [(whole,)] = (self.answers[segment.masked] for segment in segments)
        text = whole[: self.search.limit(len(segments[0].masked.split()), stretch)]
        extra = {} if text == whole else {"finish_reason": "length"}
        return [[Hypothesis(text, -1, {"log_probability": -1}, extra=extra)]]


@pytest.mark.parametrize(
    ("answer", "max_length", "length", "calls"),
    [
        ("Η επιτροπή ενέκρινε χθες τον νέο προϋπολογισμό", None, 46, 2),
        ("Η επιτροπή ενέκρινε χθες τον νέο προϋπολογισμό", 10, 10, 1),
        ("Ναι " * 100, None, 34, 1),  # A loop gets no more room.
    ],
    ids=["sound", "limited", "loop"],
)
def test_a_script_that_takes_many_tokens_gets_room(answer, max_length, length, calls):
    source, search = (
        "The committee approved the new budget yesterday",
        Search(1, max_length=max_length),
    )
    model = Spelling({source: [answer]}, search)
    [[found]] = Drafting(model, 8, search).translate([Request(source)], [1])
    assert (found.text, model.calls) == (answer[:length].strip(), calls)


def test_the_best_joinings_avoid_an_unknown_token():
    answers = {"a": ["\ufffdl", "Fett", "Talg"], "bbbb": ["x", "y"]}
    assert scripted("a\nbbbb", answers) == ["Fett\nx", "Talg\nx", "Fett\ny"]


@pytest.mark.parametrize("token", ["\ufffd", "<unk>", "<<unk>>", "[UNK]", " ⁇ "])
def test_an_unknown_token_is_a_gross_fault_unless_the_source_has_it(token):
    choice = Reranker().choose([f"Das {token}l ist teuer"], source="The oil is dear")
    assert "unknown" in choice.faults and choice.review
    assert not Reranker().choose([f"Das {token} ist teuer"], source=f"The {token} is dear").faults
