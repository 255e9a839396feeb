"""Learn one subword model on parallel text, and write a folder for `--task translation`.

python examples/rerank/subwords.py TRAIN_SOURCE TRAIN_REFERENCE VALID_SOURCE VALID_REFERENCE OUT

The languages are called src and ref, and the folder serves both directions.
"""

import sys
from io import BytesIO
from pathlib import Path

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from fairseq_ext import InputError
from fairseq_ext.nbest.text import read_lines

PIECES = 6000
FILES = [(split, language) for split in ("train", "valid") for language in ("src", "ref")]


def learn(sentences: list[str]) -> bytes:
    model = BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=model,
        model_type="bpe",
        vocab_size=PIECES,
        hard_vocab_limit=False,
        input_sentence_size=1_000_000,
        byte_fallback=True,  # Or all unseen characters would score alike.
        minloglevel=2,
    )
    return model.getvalue()


def main(paths: list[str], out: Path) -> None:
    texts = {file: list(read_lines(path)) for file, path in zip(FILES, paths, strict=True)}
    for (split, _), sentences in texts.items():  # One file of a pair may end in blank lines.
        del sentences[min(len(texts[split, "src"]), len(texts[split, "ref"])) :]
    model = learn(texts["train", "src"] + texts["train", "ref"])
    subwords = SentencePieceProcessor(model_proto=model)
    # The first three are <unk>, <s> and </s>, which fairseq adds itself.
    dictionary = "".join(f"{subwords.id_to_piece(i)} 1\n" for i in range(3, len(subwords)))
    out.mkdir(parents=True, exist_ok=True)
    for (split, language), sentences in texts.items():
        lines = (" ".join(pieces) + "\n" for pieces in subwords.encode(sentences, out_type=str))
        (out / f"{split}.src-ref.{language}").write_text("".join(lines), encoding="utf-8")
        (out / f"dict.{language}.txt").write_text(dictionary, encoding="utf-8")
    (out / "sentencepiece.bpe.model").write_bytes(model)


if __name__ == "__main__":
    try:
        main(sys.argv[1:-1], Path(sys.argv[-1]))
    except InputError as error:
        sys.exit(f"error: {error}")
