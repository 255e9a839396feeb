"""Translate data/SPLIT.src with t5-small and write its 16-best lists to data/SPLIT.nbest."""

from pathlib import Path

import torch
from tqdm import trange
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

MODEL = "google-t5/t5-small"
PROMPT = "translate English to German: "
BEAM = 16
BATCH_SIZE = 5
DATA = Path(__file__).parent / "data"


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSeq2SeqLM.from_pretrained(MODEL).eval()
    for split in ("train", "valid", "test"):
        sources = (DATA / f"{split}.src").read_text(encoding="utf-8").splitlines()
        lines = []
        for start in trange(0, len(sources), BATCH_SIZE, desc=split):
            prompts = [PROMPT + source for source in sources[start : start + BATCH_SIZE]]
            with torch.inference_mode():
                output = model.generate(
                    **tokenizer(prompts, padding=True, return_tensors="pt"),
                    num_beams=BEAM,
                    num_return_sequences=BEAM,
                    max_new_tokens=80,
                    early_stopping=True,
                    return_dict_in_generate=True,
                    output_scores=True,
                )
            texts = tokenizer.batch_decode(output.sequences, skip_special_tokens=True)
            lengths = (output.beam_indices >= 0).sum(dim=1).tolist()
            per_token = output.sequences_scores.tolist()
            for row, (text, length, mean) in enumerate(zip(texts, lengths, per_token, strict=True)):
                list_id = start + row // BEAM
                lines.append(f"{list_id} ||| {text} ||| F0= {mean * length:.4f} ||| {mean:.5f}\n")
        (DATA / f"{split}.nbest").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
