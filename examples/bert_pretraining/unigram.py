"""What token frequencies alone achieve on the validation masks of a pre-training run.

python examples/bert_pretraining/unigram.py CHECKPOINT
"""

import logging
import sys

import numpy as np
from fairseq import checkpoint_utils

import fairseq_ext
from fairseq_ext.models.bert.masking import MASK_SHARE, RANDOM_SHARE

CHUNK_TOKENS = 10_000_000


def main(checkpoint):
    logging.disable(logging.INFO)
    fairseq_ext.register()
    _, _, task = checkpoint_utils.load_model_ensemble_and_task([checkpoint])
    for split in ("train", "valid"):
        task.load_dataset(split)
    ids, valid = task.dataset("train").corpus.ids, task.dataset("valid")
    vocabulary = valid.masking.vocabulary

    counts = np.ones(vocabulary.size)
    for start in range(0, len(ids), CHUNK_TOKENS):
        counts += np.bincount(ids[start : start + CHUNK_TOKENS], minlength=vocabulary.size)
    counts[vocabulary.special] = 0
    unigram = counts / counts.sum()

    sequences = [valid[index] for index in range(len(valid))]
    targets = np.concatenate([sequence.targets for sequence in sequences])
    shown = np.concatenate([sequence.tokens[sequence.masked] for sequence in sequences])

    # A model can also learn that a token which is not the mask is often the answer: Bayes' rule.
    kept, replaced = 1 - MASK_SHARE - RANDOM_SHARE, RANDOM_SHARE / len(vocabulary.ordinary)
    evidence = (kept * (shown == targets) + replaced) / (kept * unigram[shown] + replaced)
    copying = unigram[targets] * np.where(shown == vocabulary.mask, 1, evidence)

    print(f"unigram: mlm_loss {-np.log2(unigram[targets]).mean():.4f}")
    print(f"unigram that may copy the token shown: mlm_loss {-np.log2(copying).mean():.4f}")
    if valid.pairs:
        share = np.mean([sequence.next_sentence_label for sequence in sequences])
        print(f"commoner label of {len(valid)} pairs: nsp_accuracy {max(share, 1 - share):.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
