"""Beam search and sampling on both backends, against transformers."""

import random
import threading
from collections import Counter

import numpy as np
import pytest
import torch
import transformers

from fairseq_ext import InputError
from fairseq_ext.engine.architectures import ARCHITECTURES, is_encoder
from fairseq_ext.engine.key_cache import KeyCache
from fairseq_ext.engine.search.beam import beam_search
from fairseq_ext.engine.search.decoding import Decoding, SpecialTokens
from fairseq_ext.engine.search.guide import RULED_OUT, Guide
from fairseq_ext.engine.search.sampling import Distribution, sample
from fairseq_ext.engine.search.workers import in_threads
from fairseq_ext.engine.views import view_of_translator
from tests.translation.models import save_word_translator

PAD, END = 0, 1
SOURCES = [(4, 5, 6, END), (7, END), (*range(4, 14), END)]
BACKENDS = ["torch", "kernels", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def stock_model(folder, architecture="t5"):
    """Its hypotheses end at many lengths, and T5's distances reach past its last bucket."""
    changes = {"d_model": 32, "eos_token_id": END, "forced_eos_token_id": None}
    if "t5" in architecture:
        changes |= {"d_kv": 16, "relative_attention_num_buckets": 8}
        changes |= {"relative_attention_max_distance": 6}
    folder = save_word_translator(folder, architecture, **changes)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    head = model.get_output_embeddings()
    head.weight = torch.nn.Parameter(torch.randn_like(head.weight) / 4)
    head.bias = torch.nn.Parameter(torch.zeros(len(head.weight)))
    logits = model(torch.tensor(SOURCES[:1]), labels=torch.tensor(SOURCES[2:])).logits[0]
    head.bias[END] = (logits.amax(1) - logits[:, END]).mean() - 0.5
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias[0], head.bias = head.bias, None
    return model


def decoding(model, backend="torch", sources=SOURCES, steer=None):
    engine = view_of_translator(model.to("cuda" if backend == "cuda" else "cpu"))
    if backend == "kernels" and not (engine := engine.on_kernels(even_in_fp32=True)):
        pytest.skip("the kernels are not built")
    special = SpecialTokens(model.config.decoder_start_token_id, END, banned=[PAD])
    return Decoding(engine, sources, special, steer)


def log_probability(model, source, tokens):
    inputs, labels = (torch.tensor([row], device=model.device) for row in (source, tokens))
    before = torch.cat([labels.new_tensor([[model.config.decoder_start_token_id]]), labels], 1)
    logits = model(inputs, decoder_input_ids=before[:, :-1]).logits
    return logits.log_softmax(2).gather(2, labels[..., None]).sum().item()


def stock_search(model, source, beam, limit, **settings):
    rows = model.generate(
        torch.tensor([source], device=model.device),
        num_beams=beam,
        num_return_sequences=beam,
        max_new_tokens=limit,
        suppress_tokens=[PAD],
        **settings,
    )
    return [tuple(r[: r.index(END) + 1] if END in r else r) for r in rows[:, 1:].tolist()]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("architecture", [a for a in ARCHITECTURES if not is_encoder(a)])
def test_beam_search_equals_transformers(tmp_path, architecture, backend):
    model, limits, lengths = stock_model(tmp_path, architecture), [14, 3, 9], set()
    for beam in (1, 4, 10):
        lists = beam_search(decoding(model, backend), limits, beam, prune=False)
        for source, limit, found in zip(SOURCES, limits, lists, strict=True):
            assert [each.tokens for each in found] == stock_search(model, source, beam, limit)
            expected = [log_probability(model, source, each.tokens) for each in found]
            assert [each.log_probability for each in found] == pytest.approx(expected, abs=1e-3)
            lengths |= {len(each.tokens) for each in found if each.tokens[-1] == END}
    assert len(lengths) > 1


@pytest.mark.parametrize("beam", [1, 3, 8])
def test_pruning_equals_a_plain_loop_in_which_finished_hypotheses_keep_their_places(tmp_path, beam):
    model, limit = stock_model(tmp_path, "marian"), 12
    lists = beam_search(decoding(model), [limit] * 3, beam)
    for source, found in zip(SOURCES, lists, strict=True):
        alive, finished = [(0.0, ())], []
        while alive:
            before = torch.tensor([(END, *tokens) for _, tokens in alive])
            logits = model(torch.tensor([source] * len(alive)), decoder_input_ids=before).logits
            rows = zip(alive, logits[:, -1].log_softmax(1).tolist(), strict=True)
            longer = [
                (s + p, (*t, w)) for (s, t), row in rows for w, p in enumerate(row) if w != PAD
            ]
            longer.sort(reverse=True)
            going_on = [(s, t) for s, t in longer if t[-1] != END and len(t) < limit]
            finished += [each for each in longer[:beam] if each not in going_on]
            best = sorted(finished + going_on, key=lambda each: -each[0] / len(each[1]))[:beam]
            alive = [each for each in best if each not in finished]
        assert [each.tokens for each in found] == [tokens for _, tokens in best]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_steered_search_follows_the_function_and_reports_the_models_scores(tmp_path, backend):
    model, wanted = stock_model(tmp_path), np.array([8, 9, 10])

    def steer(prefixes, scores):
        """Each source's word is favoured until it is there, and only then may the text end."""
        own = wanted[prefixes.sources]
        lacking = np.flatnonzero((prefixes.tokens != own[:, None]).all(1))
        scores = scores.clone()
        scores[lacking, own[lacking]] += 3
        scores[lacking, END] = -torch.inf
        return scores

    def for_transformers(word):
        def process(tokens, scores):
            lacks, scores = (tokens != word).all(1), scores.clone()
            scores[lacks, word] += 3
            scores[lacks, END] = -torch.inf
            return scores

        return [process]

    searched = beam_search(decoding(model, backend, steer=steer), [30] * 3, 4, prune=False)
    sampled = sample(decoding(model, backend, steer=steer), [30] * 3, 4, Distribution(), range(3))
    for source, word, found, drawn in zip(SOURCES, wanted.tolist(), searched, sampled, strict=True):
        expected = stock_search(model, source, 4, 30, logits_processor=for_transformers(word))
        assert [each.tokens for each in found] == expected
        for tokens, total in found + drawn:
            assert word in tokens
            assert total == pytest.approx(log_probability(model, source, tokens), abs=1e-3)


def test_a_source_whose_tokens_are_all_ruled_out_gets_no_hypothesis(tmp_path):
    def steer(prefixes, scores):
        return scores.masked_fill(torch.from_numpy(prefixes.sources == 1)[:, None], -torch.inf)

    model, shape = stock_model(tmp_path), Distribution(top_p=0.9, epsilon=0.01)
    for lists in (
        beam_search(decoding(model, steer=steer), [5] * 3, 2),
        sample(decoding(model, steer=steer), [5] * 3, 2, shape, range(3)),
    ):
        assert list(map(len, lists)) == [2, 0, 2]


@pytest.mark.parametrize("backend", BACKENDS)
def test_samples_come_as_often_as_the_model_says(tmp_path, backend):
    model, count = stock_model(tmp_path), 20_000
    run = decoding(model, backend, SOURCES[:1])
    run.special = SpecialTokens(run.special.start, END)
    [found] = sample(run, [2], count, Distribution(), [1])
    assert len(found) == count
    for (tokens, total), times in Counter(found).most_common(20):
        assert total == pytest.approx(log_probability(model, SOURCES[0], tokens), abs=1e-3)
        assert abs(times - count * np.exp(total)) < 4 * (count * np.exp(total)) ** 0.5


def test_a_distribution_is_reshaped_as_in_transformers():
    rng = random.Random(1)
    torch.manual_seed(1)
    for _ in range(40):
        scores = (rng.choice([0.5, 4]) * torch.randn(5, rng.choice([9, 1500]))).double()
        shape = Distribution(
            rng.choice([1, 0.5]), rng.choice([1, 0.3, 0.95]), rng.choice([0, 0.02])
        )
        expected = transformers.TopPLogitsWarper(shape.top_p)(None, scores / shape.temperature)
        if shape.epsilon:
            expected = transformers.EpsilonLogitsWarper(shape.epsilon)(None, expected)
        weights = shape.weights(scores)
        torch.testing.assert_close(weights / weights.sum(1, keepdim=True), expected.softmax(1))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_model_that_diverged_is_refused(tmp_path, backend):
    model = stock_model(tmp_path)
    model.decoder.final_layer_norm.weight[0] = torch.nan
    with pytest.raises(InputError, match="not a finite number"):
        beam_search(decoding(model, backend), [5] * 3, 2)
    with pytest.raises(InputError, match="not a finite number"):
        sample(decoding(model, backend), [5] * 3, 2, Distribution(), range(3))


def test_a_worker_stops_when_the_search_is_interrupted(tmp_path):
    model, has_begun, steps = stock_model(tmp_path), threading.Event(), []

    def without_end(prefixes, scores):
        steps.append(has_begun.set())
        return scores.index_fill(1, torch.tensor([END]), -torch.inf)

    @torch.no_grad()
    def run(is_long):
        if is_long:
            return beam_search(decoding(model, steer=without_end), [3000] * 3, 1)
        has_begun.wait()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(in_threads(run, [False, True], 2))
    assert 0 < len(steps) < 3000


def test_the_cache_keeps_the_paths_that_are_alive_and_no_others():
    rng, cache = np.random.default_rng(0), KeyCache([torch.zeros(3, 2)])
    paths, expected = np.zeros((8, 0), int), torch.zeros(8, 0, 2)
    for _ in range(300):
        parents, new = rng.integers(0, 8, 8), torch.randn(8, 3)
        paths = cache.extend(paths[parents])
        expected = torch.cat([expected[parents], new[:, None, 1:]], 1)
        table = cache.store(0, new)
        assert torch.equal(table[paths], expected)
    assert (cache.positions[paths] == torch.arange(300)).all() and len(table) < 8 * 300 / 3


class HasWord:
    """A constraint that a hypothesis holds one token, and never another."""

    reach = 100.0

    def __init__(self, needed, banned):
        self.needed, self.banned = needed, banned

    def after(self, state, token):
        return RULED_OUT if token == self.banned else int(state or token == self.needed)

    def progress(self, state):
        return state

    def wanted(self, state, is_ending):
        return [] if state else [self.needed]

    def missing(self, state, tokens):
        return 0.0 if state else float("inf")


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_guide_constrains_only_its_sources_and_keeps_the_models_scores(tmp_path, backend):
    model = stock_model(tmp_path)
    free = beam_search(decoding(model, backend), [9] * 3, 3)
    used = [token for own in free for each in own for token in each.tokens if token != END]
    needed, banned = min(set(range(4, 20)) - set(used)), free[0][0].tokens[0]
    guide = Guide([HasWord(needed, banned), None, HasWord(needed, None)])
    lists = beam_search(decoding(model, backend), [9] * 3, 3, guide=guide)
    assert [each.tokens for each in lists[1]] == [each.tokens for each in free[1]]
    assert lists[0] and lists[2] and all(banned not in each.tokens for each in lists[0])
    for number in (0, 2):
        assert len({each.tokens for each in lists[number]}) == len(lists[number])
        for tokens, total in lists[number]:
            assert needed in tokens
            assert total == pytest.approx(log_probability(model, SOURCES[number], tokens), abs=1e-3)
