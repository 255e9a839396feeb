"""What a user of fairseq's DrNMT example has on disk, in miniature."""

import io
import json
import math
import random
from dataclasses import dataclass
from pathlib import Path

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from benchmarks import drnmt_peer
from fairseq_ext.lists import Hypothesis, NBestList
from tests.support import BAD_WORD, ROOT, WORDS, fork

BEAM = 3
TASK = (
    "--task discriminative_reranking_nmt --arch discriminative_nmt_reranker --mt-beam 3 "
    "--encoder-layers 2 --criterion kl_divergence_rereanking --target-dist-norm minmax "
    "--temperature 0.5 --forward-batch-size 2 --required-batch-size-multiple 3 "
    "--optimizer adam --adam-eps 1e-6 --lr 0.002 --disable-validation --num-workers 0 "
    "--log-format json --log-interval 1 --no-epoch-checkpoints"
)


def beam_lists(count, seed):
    """Lists of one size. Each hypothesis has at least four words, and some are equal."""
    rng = random.Random(seed)
    lists = []
    for index in range(count):
        reference = rng.choices(WORDS, k=rng.randint(6, 9))
        hypotheses = []
        for _ in range(BEAM):
            words = [BAD_WORD if rng.random() < 0.2 else word for word in reference]
            text = " ".join(words[: len(words) - rng.randint(0, 2)])
            hypotheses.append(Hypothesis(text, -rng.random()))
        source = " ".join(reversed(reference))
        lists.append(NBestList(index, hypotheses, source, [" ".join(reference)]))
    return lists


TRAIN, SECOND_TRAIN, VALID = beam_lists(12, seed=1), beam_lists(7, seed=2), beam_lists(11, seed=3)


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def create(cls, root, **sentencepiece_options):
        self, model = cls(root), io.BytesIO()
        SentencePieceTrainer.train(
            sentence_iterator=iter([text for nbest in TRAIN for text in nbest.texts]),
            model_writer=model,
            vocab_size=24,
            hard_vocab_limit=False,
            num_threads=1,
            minloglevel=2,
            **sentencepiece_options,
        )
        self.sentencepiece.write_bytes(model.getvalue())
        # In another order than sentencepiece's, and one piece short, which is then unknown.
        drnmt_peer.write_dictionary(self.dictionary, self.processor)
        lines = self.dictionary.read_text(encoding="utf-8").splitlines(keepends=True)
        kept = [line for line in reversed(lines) if line != "7 1\n"]
        assert len(kept) == len(lines) - 1
        self.dictionary.write_text("".join(kept), encoding="utf-8")
        self.write_roberta(self.pretrained)
        self.write_split(self.data, "train", TRAIN)
        self.write_split(self.data, "valid", VALID)
        self.write_split(self.data.with_name("split2"), "train", SECOND_TRAIN)
        write_interactive_log(root / "valid.log", VALID)
        (root / "valid.ref").write_text("".join(f"{nbest.references[0]}\n" for nbest in VALID))
        return self

    data = property(lambda self: self.root / "split1")
    dictionary = property(lambda self: self.root / "dict.txt")
    pretrained = property(lambda self: self.root / "model.pt")
    sentencepiece = property(lambda self: self.root / "sentencepiece.bpe.model")
    processor = property(lambda self: SentencePieceProcessor(model_file=str(self.sentencepiece)))

    @property
    def files(self):
        return {"sentencepiece-model": str(self.sentencepiece), "dictionary": str(self.dictionary)}

    def write_roberta(self, path, **changes):
        shape = {"layers": 2, "width": 32, "heads": 4, "scale": 0.2}
        symbols = len(self.dictionary.read_text(encoding="utf-8").splitlines()) + 5
        flags = shape | {"dropout": 0.0, "attention_dropout": 0.0} | changes
        drnmt_peer.write_roberta(path, symbols, **flags)

    def write_split(self, folder, split, lists):
        drnmt_peer.write_split(folder, split, lists, self.processor, self.dictionary)

    def training(self, name, flags, user_dir):
        """A job for run_jobs.py, which saves in the folder `name`."""
        flags = f"{self.data} {TASK} --user-dir {user_dir} --save-dir {self.root / name} {flags}"
        return ["fairseq-train", flags.split(), str(self.root / f"{name}.json")]

    def start_jobs(self, name, jobs):
        (self.root / name).write_text(json.dumps(jobs))
        return fork("python", ROOT / "tests" / "drnmt" / "run_jobs.py", self.root / name)

    def results(self, name):
        return json.loads((self.root / f"{name}.json").read_text())

    def checkpoint(self, name):
        return self.root / name / "checkpoint_last.pt"


def write_interactive_log(path, lists):
    """As `fairseq-interactive &> FILE` leaves it."""
    lines = ["2021-08-02 10:00:00 | INFO | fairseq_cli.interactive | Type the input sentence"]
    for nbest in lists:
        lines += [f"S-{nbest.id}\t{nbest.source}", f"W-{nbest.id}\t0.071\tseconds"]
        for hypothesis in nbest.hypotheses:
            scored = f"{nbest.id}\t{hypothesis.score / math.log(2)}\t{hypothesis.text}"
            lines += [f"H-{scored}", f"D-{scored}", f"P-{nbest.id}\t-0.5 -0.25"]
    lines.append("2021-08-02 10:00:09 | INFO | fairseq_cli.interactive | Total time: 9 seconds")
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
