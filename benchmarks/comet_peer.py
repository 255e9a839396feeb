"""unbabel-comet's side of learned_metrics.py: it saves a model, and times its own functions."""

import json
import logging
import sys
import time
from pathlib import Path

import torch
import yaml
from comet.cli.mbr import build_embeddings, mbr_decoding
from comet.models import RegressionMetric


def main(folder):
    logging.disable(logging.WARNING)
    torch.manual_seed(1)
    model = RegressionMetric(
        pretrained_model="FacebookAI/xlm-roberta-base", layer_norm=False
    ).eval()
    (folder / "checkpoints").mkdir()
    state = {"state_dict": model.state_dict(), "hyper_parameters": dict(model.hparams)}
    torch.save(state, folder / "checkpoints/model.ckpt")
    (folder / "hparams.yaml").write_text(yaml.dump(dict(model.hparams)))
    work = json.loads((folder / "work.json").read_text())

    samples = [dict(zip(("src", "mt", "ref"), row, strict=True)) for row in work["triples"]]
    options = {"batch_size": 16, "gpus": 0, "progress_bar": False, "num_workers": 0}
    model.predict(samples[:2], **options)
    start = time.perf_counter()
    model.set_embedding_cache()  # As comet-score does by default, with batches of 16.
    scores = model.predict(samples, **options).scores
    scoring = time.perf_counter() - start

    sources, pools = zip(*work["pools"], strict=True)
    start = time.perf_counter()
    embedded = build_embeddings(list(sources), [text for pool in pools for text in pool], model, 32)
    mbr_decoding(embedded[0], embedded[1].reshape(len(pools), len(pools[0]), -1), model)
    result = {"scoring": scoring, "mbr": time.perf_counter() - start, "scores": scores}
    (folder / "peer.json").write_text(json.dumps(result))


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[2]))
    main(Path(sys.argv[1]))
