"""Whether a writer gains from reading its closest match in its input (Bulté and Tezcan, 2019).

python benchmarks/match_in_input.py OUT

OUT is from `fairseq-ext fit` with t5-small, on short strings. Its draft is trained for two more
epochs, once with and once without the matches, in plain transformers. Both translate `valid`.
"""

import random
import sys
from pathlib import Path

import torch
from sacrebleu import corpus_bleu, corpus_chrf
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, get_linear_schedule_with_warmup

from fairseq_ext import read_lists
from fairseq_ext.text.memory.lookup import Memory
from fairseq_ext.text.memory.pairs import CLOSE
from fairseq_ext.text.memory.shelf import Shelf

PROMPT, BATCH, EPOCHS = "translate English to German: ", 32, 2


def with_match(source, memory):
    found = [m for m in memory.matches(source) if m.source != source and m.closeness >= CLOSE]
    return f"{PROMPT}{source} | {found[0].translation}" if found else PROMPT + source


def trained_translations(draft, pairs, inputs):
    torch.manual_seed(1)
    model = AutoModelForSeq2SeqLM.from_pretrained(draft).eval()  # `fit` uses no dropout either.
    model.get_input_embeddings().requires_grad_(False)
    tokenizer, pairs = AutoTokenizer.from_pretrained(draft), sorted(pairs, key=lambda p: len(p[0]))
    batches = EPOCHS * [pairs[i : i + BATCH] for i in range(0, len(pairs), BATCH)]
    random.Random(1).shuffle(batches)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, (0.9, 0.98), fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 20, len(batches))
    for batch in batches:
        sources, targets = map(list, zip(*batch, strict=True))
        tensors = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
        tensors["labels"][tensors["labels"] == tokenizer.pad_token_id] = -100
        model(**tensors).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    texts, ordered = {}, sorted(inputs, key=len)
    for batch in (ordered[i : i + BATCH] for i in range(0, len(ordered), BATCH)):
        tensors = tokenizer(batch, padding=True, return_tensors="pt")
        rows = model.generate(**tensors, num_beams=4, max_new_tokens=2 * tensors.input_ids.shape[1])
        texts |= zip(batch, tokenizer.batch_decode(rows, skip_special_tokens=True), strict=True)
    return [texts[each] for each in inputs]


def main(out):
    train, valid = (
        list(read_lists(f"{out}/work/text/{name}.jsonl")) for name in ("train", "valid")
    )
    memory = Memory([Shelf.load(Path(out, "models/memory"))])
    references = [[nbest.references[0] for nbest in valid]]
    for name, read in {"With": lambda s: with_match(s, memory), "Without": PROMPT.__add__}.items():
        pairs = [(read(nbest.source), nbest.references[0]) for nbest in train]
        inputs = [read(nbest.source) for nbest in valid]
        texts = trained_translations(f"{out}/work/models/draft", pairs, inputs)
        bleu, chrf = (metric(texts, references).score for metric in (corpus_bleu, corpus_chrf))
        print(f"{name} the match: BLEU {bleu:.2f}, chrF {chrf:.2f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
