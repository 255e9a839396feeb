"""A small Transformer for the feature `forward`, trained from scratch by fairseq's own task."""

from io import BytesIO
from pathlib import Path

_PIECES = 6000
PARAMETERS = 1_500_000  # That a token meets.
BATCH_TOKENS = 2048
FLAGS = (
    "--task translation --dataset-impl raw --source-lang src --target-lang ref "
    "--arch transformer --share-all-embeddings --encoder-embed-dim 128 "
    "--encoder-ffn-embed-dim 512 --encoder-layers 3 --encoder-attention-heads 4 "
    "--encoder-normalize-before --decoder-layers 3 --decoder-attention-heads 4 "
    "--decoder-normalize-before --criterion label_smoothed_cross_entropy --label-smoothing 0.1 "
    "--dropout 0.1 --attention-dropout 0.1 --weight-decay 0.05 --optimizer adam "
    f"--adam-betas (0.9,0.98) --clip-norm 1 --max-tokens {BATCH_TOKENS} "
    "--lr 5e-3 --skip-invalid-size-inputs-valid-test"
).split()
SHARED_FILES = ("dict.src.txt", "dict.ref.txt", "sentencepiece.bpe.model")


def write_subwords(
    train: list[tuple[str, str]], valid: list[tuple[str, str]], folder: Path
) -> None:
    """Write a folder for `--task translation`, in subwords learned on `train`."""
    from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

    model = BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=(pair[side] for side in (0, 1) for pair in train),
        model_writer=model,
        model_type="bpe",
        vocab_size=_PIECES,
        hard_vocab_limit=False,
        input_sentence_size=1_000_000,
        shuffle_input_sentence=False,  # Its shuffle has no seed.
        byte_fallback=True,  # Or all unseen characters would score alike.
        minloglevel=2,
    )
    subwords = SentencePieceProcessor(model_proto=model.getvalue())
    # The first three are <unk>, <s> and </s>, which fairseq adds itself.
    dictionary = "".join(f"{subwords.id_to_piece(i)} 1\n" for i in range(3, len(subwords)))
    folder.mkdir(parents=True, exist_ok=True)
    for side, language in enumerate(("src", "ref")):
        for split, rows in (("train", train), ("valid", valid)):
            encoded = subwords.encode([pair[side] for pair in rows], out_type=str)
            text = "".join(" ".join(pieces) + "\n" for pieces in encoded)
            (folder / f"{split}.src-ref.{language}").write_text(text, encoding="utf-8")
        (folder / f"dict.{language}.txt").write_text(dictionary, encoding="utf-8")
    (folder / "sentencepiece.bpe.model").write_bytes(model.getvalue())
