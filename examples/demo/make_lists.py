"""Translate data/SPLIT.src with t5-small and write its 16-best lists to data/SPLIT.nbest.

It needs the `bench` extra, for CTranslate2, which decodes them in a few minutes.
"""

import tempfile
from pathlib import Path

import ctranslate2
from transformers import AutoTokenizer

MODEL = "google-t5/t5-small"
PROMPT = "translate English to German: "
BEAM = 16
DATA = Path(__file__).parent / "data"


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(MODEL).convert(folder, force=True)
        model = ctranslate2.Translator(folder, compute_type="int8")
    for split in ("train", "valid", "test"):
        sources = (DATA / f"{split}.src").read_text(encoding="utf-8").splitlines()
        pieces = [tokenizer.convert_ids_to_tokens(tokenizer.encode(PROMPT + s)) for s in sources]
        search = {"beam_size": BEAM, "num_hypotheses": BEAM, "max_decoding_length": 80}
        results = model.translate_batch(pieces, max_batch_size=8, return_scores=True, **search)
        lines = []
        for list_id, result in enumerate(results):
            for tokens, mean in zip(result.hypotheses, result.scores, strict=True):
                ids, total = tokenizer.convert_tokens_to_ids(tokens), mean * (len(tokens) + 1)
                text = tokenizer.decode(ids, skip_special_tokens=True)
                lines.append(f"{list_id} ||| {text} ||| F0= {total:.4f} ||| {mean:.5f}\n")
        (DATA / f"{split}.nbest").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
