"""Every feature and every search gives the CPU's results on a GPU, or on a pretended one."""

import multiprocessing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import transformers

from fairseq_ext import FeatureSpec, InputError, Reranker, ScoringOptions
from fairseq_ext.engine.device_scorer import DeviceScorer
from fairseq_ext.engine.lower_precision import LOG_PROBABILITIES
from fairseq_ext.engine.search.beam import beam_search
from fairseq_ext.engine.search.sampling import Distribution, sample
from fairseq_ext.engine.trees.log_probabilities import TreeScorer
from fairseq_ext.features import FEATURES
from fairseq_ext.features.spec import load_feature
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.writer import Writer
from fairseq_ext.text.memory.pairs import Match
from tests.engine.test_search import decoding, log_probability
from tests.families.translators import TRANSLATORS
from tests.learned_metrics.models import REFERENCES, save_metricx
from tests.lm.models import save_tiny_lm, stock
from tests.storage.test_adapters import save_adapters
from tests.support import random_lists, save_tiny_encoder, save_tiny_teacher
from tests.translation.fairseq_models import LANGUAGE_MODEL, TRANSFORMER, save_fairseq_model
from tests.translation.models import save_word_translator
from tests.translation.test_fairseq_engine import LSTM

LISTS = random_lists(6)
CHUNKS = [LISTS[:2], LISTS[2:4], LISTS[4:]]
EXACT = ScoringOptions("cpu", "fp32")
WITHOUT_A_MODEL = {"normalized", "column", "guards", "memory"}


def saved(save, **options):
    """Return what writes a model into a folder, and gives its name and options."""

    def write(folder):
        save(folder)
        return str(folder), options

    return write


def published(name):
    def write(folder):
        save, options = TRANSLATORS[name]
        folder.mkdir()
        save(folder)
        return str(folder), options

    return write


def adapted(family):
    def write(folder):
        save_adapters(folder, family)
        return str(folder / "models/writer"), {}

    return write


def fairseq(*members):
    def write(folder):
        for seed, flags in enumerate(members):
            save_fairseq_model(folder, flags, seed, f"{seed}.pt")
        return ":".join(f"{folder}/{seed}.pt" for seed in range(len(members))), {}

    return write


MODELS = {
    "trees": saved(save_tiny_teacher),
    "pairs": saved(partial(save_tiny_teacher, encoding="pair")),
    "encoder": saved(save_tiny_encoder),
    "llama": saved(save_tiny_lm, prompt="{source} w0"),
    "words": saved(save_word_translator, prompt=""),
    **{name: published(name) for name in TRANSLATORS},
    "llama-adapters": adapted("llama"),
    "mixtral-adapters": adapted("mixtral"),
    "t5-adapters": adapted("t5"),
    "fairseq": fairseq(TRANSFORMER),
    "ensemble": fairseq(TRANSFORMER, TRANSFORMER),
    "lstm": fairseq(LSTM),
    "fairseq-lm": fairseq(LANGUAGE_MODEL),
    "adaptive-lm": fairseq(f"{LANGUAGE_MODEL} --adaptive-softmax-cutoff 10,20"),
    "comet": lambda _: (str(REFERENCES / "regression"), {}),
    "comet-qe": lambda _: (str(REFERENCES / "unified-qe"), {}),
    "metricx": saved(save_metricx),
}
CAUSAL = ["llama", "llama-adapters", "mixtral-adapters"]
ENCODER_DECODERS = ["words", *TRANSLATORS, "t5-adapters", "fairseq", "ensemble", "lstm"]
SCORERS = {
    "reranker": ["trees", "pairs", "llama-adapters", "t5-adapters"],
    "similarity": ["encoder"],
    "lm": [*CAUSAL, "fairseq-lm", "adaptive-lm"],
    "forward": ENCODER_DECODERS,
    "channel": ["words", "fairseq"],
    "qe": ["comet-qe", "metricx"],
    "mbr": ["comet"],
}
SEARCHES = {
    "beam": Search(3, max_length=6),
    "sampling": Search(3, sampling=True, top_p=0.9, temperature=0.8, max_length=6),
}
# `make test` takes these, and `make test-slow` the others.
QUICK = {"lm-llama", "forward-fsmt", "reranker-pairs", "beam-ensemble", "sampling-words"}


def cases(table):
    pairs = [(kind, model) for kind, models in table.items() for model in models]
    return [
        pytest.param(*pair, marks=[] if "-".join(pair) in QUICK else pytest.mark.slow)
        for pair in pairs
    ]


def feature(kind, model, folder):
    name, options = MODELS[model](folder / model)
    if kind == "mbr":
        return FeatureSpec(kind, model, options={"model": name})
    return FeatureSpec(kind, name, options={k.replace("_", "-"): v for k, v in options.items()})


def takes_trees(scorer):
    return isinstance(scorer, TreeScorer) and scorer.network.tree_nodes([((0, 0), 1)]) > 0


def scores(scorer):
    if isinstance(scorer, DeviceScorer):
        scorer.workers = 2  # However few cores there are.
    return np.concatenate([row for chunk in scorer.score_chunks(CHUNKS) for row in chunk])


@pytest.fixture(autouse=True)
def as_if_wide(monkeypatch):
    """`auto` would leave models this narrow in float32, and try no other precision."""
    monkeypatch.setitem(vars(LOG_PROBABILITIES), "narrowest", 0)


def test_no_kind_of_feature_is_left_out():
    assert SCORERS.keys() | WITHOUT_A_MODEL == FEATURES.keys()


@pytest.mark.parametrize(("kind", "model"), cases(SCORERS))
def test_a_feature_scores_as_on_the_cpu_with_forked_workers(kind, model, cuda, tmp_path, caplog):
    spec = feature(kind, model, tmp_path)
    on_cpu = load_feature(spec, EXACT)
    expected, warnings = scores(on_cpu), set(caplog.messages)
    for precision, noise in {"fp32": 0.002, "auto": 0.1, "bf16": 0.25, "int8": 0.25}.items():
        scorer = load_feature(spec, ScoringOptions(cuda, precision))
        torch.cuda.reset_peak_memory_stats()
        found = scores(scorer)
        assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated()
        assert np.abs(found - expected).max() <= noise * np.abs(expected).max(), precision
        # A probe that fails takes a slower way, with the same scores.
        assert takes_trees(scorer) == takes_trees(on_cpu)
        assert not any("slowly" in each for each in set(caplog.messages) - warnings), precision


def written(spec, search, options):
    """The first source has a term, the second an example from the memory, the third markup."""
    sources = ["the cat w1", "the dog w2", "a <b>man</b> w3"]
    terms = [{"cat": ["w5"]}, {}, {}]
    examples = [{}, {sources[1]: [Match(sources[1], "w7 w8", 1.0, 3)]}, {}]
    lists = Writer(spec, search, [], options).write(sources, terms=terms, examples=examples)
    return [h for nbest in sorted(lists, key=lambda each: each.id) for h in nbest.hypotheses]


@pytest.mark.parametrize(
    ("search", "model"), cases(dict.fromkeys(SEARCHES, CAUSAL + ENCODER_DECODERS))
)
def test_a_search_writes_what_it_writes_on_the_cpu(search, model, cuda, tmp_path):
    name, options = MODELS[model](tmp_path / model)
    write = partial(written, ModelSpec.parse(name, **options), SEARCHES[search])
    expected, found = write(EXACT), write(replace(EXACT, device=cuda))
    # Other libraries' searches draw from the device's own generator.
    if search == "beam" or model not in (*CAUSAL, "fsmt", "umt5", "lstm"):
        assert [h.text for h in found] == [h.text for h in expected]
        assert [h.score for h in found] == pytest.approx([h.score for h in expected], abs=2e-3)
    for precision in ("auto", "bf16"):
        assert all(-np.inf < h.score <= 0 for h in write(ScoringOptions(cuda, precision)))


@pytest.mark.parametrize(
    "config",
    [{"cache_implementation": "static"}, {"use_cache": False}, {"return_dict_in_generate": True}],
    ids=lambda config: next(iter(config)),
)
def test_a_search_runs_uncompiled_and_with_a_cache_whatever_the_model_ships(config, cuda, tmp_path):
    model = stock(save_tiny_lm(tmp_path)).to(cuda)
    model.generation_config.update(**config, eos_token_id=None)
    model.get_compiled_call = lambda _: pytest.fail("it compiles the model")
    lengths, ids = [], torch.ones(1, 3, dtype=torch.long, device=cuda)
    model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: lengths.append(inputs[0].shape[1])
    )
    rows = SEARCHES["sampling"].run(model, ids, ids.bool(), 1, max_new_tokens=3, pad_token_id=0)
    assert rows.shape == (3, 6) and lengths == [3, 1, 1]


@torch.no_grad()
def test_a_search_in_bf16_takes_any_nucleus_and_sums_its_scores_unrounded(cuda, tmp_path):
    """Near a sum of -256, bf16 has no number between two whole ones."""
    folder = save_word_translator(tmp_path, vocab_size=9000)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    model.get_output_embeddings().weight.mul_(0.01)  # So the nucleus has nearly every token.
    source = (4, 5, 1)
    start = partial(decoding, model.bfloat16(), cuda, [source])
    [sampled] = sample(start(), [30], 2, Distribution(top_p=0.99), [1])
    [searched] = beam_search(start(), [30], 2)
    for tokens, total in (*sampled, *searched):
        assert len(tokens) == 30
        assert total == pytest.approx(log_probability(model.float(), source, tokens), abs=0.1)


@pytest.mark.parametrize("loads_again", [False, True])
def test_a_fork_after_use_gets_the_remedy(loads_again, cuda, tmp_path):
    features = [feature("lm", "llama", tmp_path)]
    load = partial(Reranker, features=features, allow_faults=True, options=ScoringOptions(cuda))
    reranker = load()
    list(reranker.rerank(LISTS))

    def child():
        with pytest.raises(InputError, match="cannot use its parent's GPU"):
            list((load() if loads_again else reranker).rerank(LISTS))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0
