"""Print the prompt with which a T5 model translates your language pair, or nothing if it cannot.

python examples/rerank/t5_prompt.py MODEL NBEST SOURCE REFERENCE
"""

import sys
from itertools import islice

import torch
from sacrebleu import corpus_chrf

from fairseq_ext import InputError, Reranker, read_lists
from fairseq_ext.nn.precision import resolve_device
from fairseq_ext.translation.huggingface import HfTranslationModel
from fairseq_ext.translation.search import Search, generate

PROMPTS = [f"translate English to {language}: " for language in ("German", "French", "Romanian")]
SENTENCES = 16
SHARE_OF_DECODERS_CHRF = 0.7  # Output in the wrong language gets about 0.4.


def main(name: str, nbest: str, source: str, reference: str) -> None:
    lists = list(islice(read_lists(nbest, source, reference), SENTENCES))
    sources, references = [n.source for n in lists], [[n.references[0] for n in lists]]
    decoder = corpus_chrf(Reranker().rerank(lists), references).score
    model = HfTranslationModel(name, resolve_device("auto"), torch.float32, prompt="")
    scores = {}
    for prompt in PROMPTS:
        ids = model.encode([prompt + text for text in sources], as_target=False)
        translations = [best.text for (best,) in generate(model, ids, Search(1), seed=1)[0]]
        scores[prompt] = corpus_chrf(translations, references).score
        print(f"{prompt}chrF {scores[prompt]:.0f}, your decoder {decoder:.0f}", file=sys.stderr)
    best = max(PROMPTS, key=scores.__getitem__)
    if scores[best] >= SHARE_OF_DECODERS_CHRF * decoder:
        print(best)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except InputError as error:
        sys.exit(f"error: {error}")
