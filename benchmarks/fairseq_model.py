"""A fairseq checkpoint on our engine, beside stock fairseq's scorer and search, without start-up.

    python benchmarks/fairseq_model.py SOURCE LISTS

The model has the shape of `transformer_wmt_en_de`, random weights and T5's 32,000 subwords. LISTS
has 16-best lists for SOURCE. The model never ends a sentence, so both searches write 30 tokens.
"""

import argparse
import logging
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from fairseq import options, tasks, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.sequence_generator import SequenceGenerator
from fairseq.sequence_scorer import SequenceScorer
from huggingface_hub import hf_hub_download
from omegaconf import OmegaConf
from sentencepiece import SentencePieceProcessor

from fairseq_ext import FeatureSpec, ScoringOptions, read_lists
from fairseq_ext.features.spec import load_feature
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.writer import Writer

LENGTH = 30


class Stock:
    """What `fairseq-generate` does once it has loaded, with its batches sorted by length."""

    def __init__(self, folder, subwords, more_flags=""):
        self.pieces = SentencePieceProcessor(str(subwords))
        shutil.copyfile(subwords, folder / "sentencepiece.bpe.model")
        words = "".join(f"{self.pieces.id_to_piece(i)} 1\n" for i in range(3, len(self.pieces)))
        for language in ("en", "de"):
            (folder / f"dict.{language}.txt").write_text(words, encoding="utf-8")
        flags = f"{folder} -s en -t de --arch transformer_wmt_en_de --share-all-embeddings"
        flags += f" {more_flags}"
        args = options.parse_args_and_arch(options.get_training_parser(), flags.split())
        cfg, self.task = convert_namespace_to_omegaconf(args), tasks.setup_task(args)
        torch.manual_seed(0)
        self.model, self.words = self.task.build_model(cfg.model).eval(), self.task.tgt_dict
        state = {"cfg": OmegaConf.to_container(cfg, resolve=True, enum_to_str=True)}
        state |= {"optimizer_history": [{"lr_scheduler_state": {}}], "extra_state": {}}
        torch.save(state | {"model": self.model.state_dict()}, folder / "model.pt")
        self.model.prepare_for_inference_(cfg)

    def score(self, max_tokens, lists):
        pairs = [(nbest.source, text) for nbest in lists for text in nbest.texts]
        found = self._run(SequenceScorer(self.words), max_tokens, *zip(*pairs, strict=True))
        return torch.stack([own[0]["positional_scores"].float().sum() for own in found]).tolist()

    def generate(self, beam, max_tokens, lists):
        search = SequenceGenerator([self.model], self.words, beam, max_len_b=LENGTH - 1)
        found = self._run(search, max_tokens, [nbest.source for nbest in lists])
        return [own[0]["score"].item() for own in found]

    @torch.no_grad()
    def _run(self, generator, max_tokens, sources, targets=None):
        rows, results = self._encode(sources), {}
        data = self.task.build_dataset_for_inference(rows, list(map(len, rows)))
        if targets:
            data.tgt = self._encode(targets)
            data.tgt_sizes = np.array(list(map(len, data.tgt)))
        for batch in data.batch_by_size(data.ordered_indices(), max_tokens=max_tokens):
            sample = data.collater([data[index] for index in batch])
            if next(self.model.parameters()).is_cuda:
                sample = utils.move_to_cuda(sample)
            found = generator.generate([self.model], sample)
            results |= zip(sample["id"].tolist(), found, strict=True)
        return [results[index] for index in range(len(rows))]

    def _encode(self, texts):
        rows = (" ".join(row) for row in self.pieces.encode(list(texts), out_type=str))
        return [self.words.encode_line(row, add_if_not_exist=False).long() for row in rows]


def generate(writer, lists):
    written = sorted(writer.write([each.source for each in lists]), key=lambda each: each.id)
    return [max(h.score for h in each.hypotheses) for each in written]


def compare(title, runs, lists, rounds):
    seconds, scores = dict.fromkeys(runs, float("inf")), {}
    for name, run in [*runs.items()] * rounds:
        run(lists[:1])
        start = time.perf_counter()
        scores[name] = np.array(run(lists))
        seconds[name] = min(seconds[name], time.perf_counter() - start)
    peer = min((name for name in runs if name.startswith("fairseq")), key=seconds.get)
    print(f"\n| {title} | Sources/s | × fairseq's speed | Mean difference in score |")
    for name in runs:
        rate, ratio = len(lists) / seconds[name], seconds[peer] / seconds[name]
        difference = np.abs(scores[name] - scores[peer]).mean()
        print(f"| {name} | {rate:.1f} | {ratio:.1f} | {difference:.1g} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source")
    parser.add_argument("lists")
    parser.add_argument("--sentences", type=int, default=64)
    parser.add_argument("--beam", type=int, default=16)
    parser.add_argument("--precisions", nargs="+", default=["auto", "fp32"])
    parser.add_argument("--rounds", type=int, default=2, help="each is judged by its best")
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # That no hypothesis ends is meant.
    lists = list(read_lists(args.lists, args.source))
    lists = lists[:: max(1, len(lists) // args.sentences)][: args.sentences]

    def score(scorer, lists):
        return np.concatenate(scorer.score(lists))

    with tempfile.TemporaryDirectory() as folder:
        subwords = hf_hub_download("google-t5/t5-small", "spiece.model")
        stock, path = Stock(Path(folder), subwords), f"{folder}/model.pt"
        scoring = {f"fairseq, {n} tokens": partial(stock.score, n) for n in (500, 2000)}
        writing = {
            f"fairseq, {n} tokens": partial(stock.generate, args.beam, n) for n in (200, 800)
        }
        for precision in args.precisions:
            settings, search = (
                ScoringOptions("cpu", precision),
                Search(args.beam, max_length=LENGTH),
            )
            scorer = load_feature(FeatureSpec("forward", path), settings)
            scoring[f"ours, {precision}"] = partial(score, scorer)
            writer = Writer(ModelSpec(path), search, [], settings)
            writing[f"ours, {precision}"] = partial(generate, writer)
        compare("Scoring", scoring, lists, args.rounds)
        compare("Generating", writing, lists[::2], args.rounds)


if __name__ == "__main__":
    main()
