"""The search that follows examples, against a plain loop over the stock model."""

import math
import random

import numpy as np
import pytest
import torch

from fairseq_ext.engine.search.beam import beam_search
from fairseq_ext.engine.search.following import Example, FollowingDecoding
from fairseq_ext.engine.search.guide import Guide
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.writer import Writer
from fairseq_ext.text.memory.pairs import Match
from tests.engine.test_search import BACKENDS, END, SOURCES, HasWord, decoding, stock_model
from tests.families.translators import TRANSLATORS
from tests.translation.test_undamaged import EXACT


def plain_distribution(model, source, prefix, examples):
    rows = (source, (model.config.decoder_start_token_id, *prefix))
    inputs, before = (torch.tensor([row], device=model.device) for row in rows)
    logs = model(inputs, decoder_input_ids=before).logits[0, -1].log_softmax(0).tolist()
    shares = np.exp(logs)
    for tokens, own, closeness, times, words in examples:
        for place, token in enumerate(tokens):
            ends = zip(["start", *tokens[:place]][::-1], ["start", *prefix][::-1], strict=False)
            run = [*(a == b for a, b in ends), False].index(False)
            ratio = min(1, math.exp(logs[token] - own[place]))
            weight = words**-1.25 * (words**1.8 * times**0.75) ** closeness  # As the manual has it.
            shares[token] += math.exp(-1.5) * (1 + run) ** 1.7 * weight * ratio
    return shares / shares.sum()


@pytest.mark.parametrize("backend", BACKENDS)
@torch.no_grad()
def test_scores_and_the_greedy_path_are_those_of_a_plain_loop(tmp_path, backend):
    rng, model = random.Random(1), stock_model(tmp_path)

    def example():
        tokens = (*rng.choices(range(4, 8), k=rng.randint(1, 6)), END)
        own = np.array([-4 * rng.random() for _ in tokens])
        return Example(tokens, own, rng.random(), rng.randint(1, 3), rng.randint(1, 3))

    examples = [[example() for _ in range(count)] for count in (4, 0, 2)]
    plain = decoding(model, backend)

    def search(beam, guide=None):
        led = FollowingDecoding(plain._members[0]._model, SOURCES, plain.special, None, examples)
        return beam_search(led, [8] * 3, beam, guide=guide)

    guided = search(3, Guide([HasWord(5, 6), None, HasWord(15, None)]))
    assert all(5 in each.tokens and 6 not in each.tokens for each in guided[0])
    for beam, lists in ((1, search(1)), (3, guided)):
        for source, own, found in zip(SOURCES, examples, lists, strict=True):
            assert len({each.tokens for each in found}) == len(found) > 0
            for tokens, total in found:
                steps = [
                    plain_distribution(model, source, tokens[:i], own) for i in range(len(tokens))
                ]
                expected = sum(math.log(p[token]) for p, token in zip(steps, tokens, strict=True))
                assert total == pytest.approx(expected, abs=1e-3)
                assert beam > 1 or list(tokens) == [1 + p[1:].argmax() for p in steps]


@pytest.mark.parametrize("family", ["marian", "nllb", "t5"])
def test_a_model_that_knows_nothing_writes_a_sentence_of_the_memory(tmp_path, family):
    save, options = TRANSLATORS[family]
    save(tmp_path)
    writer = Writer(ModelSpec.parse(tmp_path, **options), Search(3, max_length=40), [], EXACT)
    source, past = "the dog runs", "the man runs and the dog"
    examples = [{source: [Match(source, past, 1.0, 3)]}, {}]
    led, alone = sorted(writer.write([source] * 2, examples=examples), key=lambda each: each.id)
    assert led.texts[0].startswith(past) and not alone.texts[0].startswith(past)
    assert alone.texts == next(writer.write([source])).texts
