"""Whether translations keep their markup and letters, and how well their risk finds the bad ones.

python benchmarks/real_text.py DATA/test TRANSLATIONS.jsonl

The translations are those of `translate --to jsonl`, or OUT/test.out.jsonl of `fit`. Markup is
checked with an XML parser and a plain pattern, and not with our own guard.
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from sacrebleu import corpus_bleu, corpus_chrf, sentence_chrf
from sklearn.metrics import roc_auc_score

MARKUP = re.compile(
    r"""</?[a-z_][\w:-]*(?: [a-z:]+="[^"]*")*/?>"""
    r"|%\d*(?:\.\d+)?[sdfx]|\{\w*\}|\[/?(?:b|i|code|url|color)\b[^\]]*\]"
)
WORD = re.compile(r"[^\W\d_]{2,}")


def lines(path):
    return Path(path).read_text(encoding="utf-8").removesuffix("\n").split("\n")


def is_xml(text):
    try:
        ElementTree.fromstring(f"<all>{text}</all>")
    except ElementTree.ParseError:
        return False
    return True


def keeps_markup(text, source):
    is_nested = "</" not in source or is_xml(text) or not is_xml(source)
    return is_nested and Counter(MARKUP.findall(text)) == Counter(MARKUP.findall(source))


def main(split, path):
    sources, references = lines(f"{split}.src"), lines(f"{split}.ref")
    picks = list(map(json.loads, lines(path)))
    texts = [pick["text"] for pick in picks]
    marked = [i for i, source in enumerate(sources) if MARKUP.search(source)]
    kept = sum(keeps_markup(texts[i], sources[i]) for i in marked)
    repaired = sum("repaired" in picks[i]["faults"] for i in marked)
    print(f"With all their markup: {kept} of {len(marked)}, of which {repaired} were repaired")

    known = set(WORD.findall(" ".join(references + lines(Path(split).with_name("train.ref")))))
    ends = {word[1:] for word in known if word[0].isupper() and not word[0].isascii()}
    unseen = [
        set(WORD.findall(t)) - known - set(WORD.findall(s))
        for t, s in zip(texts, sources, strict=True)
    ]
    lost = sum(
        bool(own & ends) or "\ufffd" in text for own, text in zip(unseen, texts, strict=True)
    )
    wrong = sum(any(word[1:] in ends and not word[0].isascii() for word in own) for own in unseen)
    print(f"With a word that lost its first letter: {lost}, or that has another one: {wrong}")

    bleu, chrf = (metric(texts, [references]).score for metric in (corpus_bleu, corpus_chrf))
    print(f"BLEU {bleu:.2f}, chrF {chrf:.2f}; to review: {sum(pick['review'] for pick in picks)}")
    scores = np.array([sentence_chrf(t, [r]).score for t, r in zip(texts, references, strict=True)])
    auc = roc_auc_score(scores <= np.quantile(scores, 0.2), [pick["risk"] or 0 for pick in picks])
    print(f"The risk's AUC for the worst fifth by chrF: {auc:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
