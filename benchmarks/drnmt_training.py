"""How much faster DrNMT trains when only `--user-dir` changes.

Both sides run fairseq-train with the settings of the example's deen.yaml, on the same binarised
lists and the same model.pt: random weights in the given shape, with XLM-R's vocabulary. They run
one after the other, and the clock starts when the first update has been logged.

    python benchmarks/drnmt_training.py ../shared/data/nbest/multi30k-50best/test
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import drnmt_peer
from huggingface_hub import hf_hub_download
from sentencepiece import SentencePieceProcessor

import fairseq_ext

SHAPES = {
    "xlm-r-base": {"layers": 12, "width": 768, "heads": 12},
    "minilm": {"layers": 12, "width": 384, "heads": 12},
}
FLAGS = """--task discriminative_reranking_nmt --include-src --target-metric bleu
    --arch discriminative_nmt_reranker --classifier-dropout 0.2
    --criterion kl_divergence_rereanking --target-dist-norm minmax --temperature 0.5
    --optimizer adam --adam-betas (0.9,0.98) --adam-eps 1e-06 --lr 0.00005
    --lr-scheduler polynomial_decay --warmup-updates 8000 --total-num-update 320000
    --seed 2 --log-format json --log-interval 1 --disable-validation --no-save"""


def prepare(folder: Path, args: argparse.Namespace) -> list[str]:
    """Write the data and the model, and return the flags that both sides get."""
    stem, count = args.lists, args.update_freq * (args.updates + 1)
    every = fairseq_ext.read_lists(f"{stem}.nbest", f"{stem}.src", [f"{stem}.ref"])
    lists = list(islice(every, count))
    if len(lists) < count:
        sys.exit(f"{stem}.nbest has {len(lists)} lists, and these updates need {count}")
    model = hf_hub_download("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")
    processor, shape = SentencePieceProcessor(model_file=model), SHAPES[args.shape]
    vocabulary = drnmt_peer.write_dictionary(folder / "dict.txt", processor)
    drnmt_peer.write_roberta(folder / "model.pt", vocabulary, **shape)
    drnmt_peer.write_split(folder / "split1", "train", lists, processor, folder / "dict.txt")
    beam = len(lists[0].hypotheses)
    flags = {
        "--pretrained-model": folder / "model.pt",
        "--embed-dim": shape["width"],
        "--mt-beam": beam,
        "--batch-size": beam,
        "--required-batch-size-multiple": beam,
        "--update-freq": args.update_freq,
        "--max-update": args.updates + 1,
        "--save-dir": folder / "unused",
    }
    return [
        str(word)
        for word in (folder / "split1", *FLAGS.split(), *sum(flags.items(), ()), *args.flags)
    ]


def seconds_per_update(command: list[str]) -> float:
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        lines = [(time.perf_counter(), line) for line in process.stdout]
    times = [when for when, line in lines if "| train_inner |" in line]
    if process.returncode or len(times) < 2:
        sys.exit("".join(line for _, line in lines[-30:]))
    return (times[-1] - times[0]) / (len(times) - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("lists", help="STEM of STEM.nbest, .src and .ref, with lists of one size")
    parser.add_argument("--shape", choices=SHAPES, default="xlm-r-base")
    parser.add_argument("--updates", type=int, default=2, help="how many are timed")
    parser.add_argument("--update-freq", type=int, default=4, help="lists for each update")
    parser.add_argument(
        "--flags", nargs=argparse.REMAINDER, default=[], help="more for both sides, such as --fp16"
    )
    args = parser.parse_args()
    logging.disable(logging.INFO)  # Importing fairseq turns on every library's debug log.

    ours = [Path(sys.executable).with_name("fairseq-train"), "--user-dir", fairseq_ext.__path__[0]]
    commands = {"upstream": [sys.executable, drnmt_peer.__file__], "fairseq_ext": ours}
    with tempfile.TemporaryDirectory() as folder:
        flags = prepare(Path(folder), args)
        seconds = {name: seconds_per_update([*start, *flags]) for name, start in commands.items()}
    for name, value in seconds.items():
        print(f"{name:12} {value:7.3f} s an update")
    print(f"speed-up     {seconds['upstream'] / seconds['fairseq_ext']:7.2f}")


if __name__ == "__main__":
    main()
