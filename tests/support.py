"""Tiny models and data, and the real commands run on them."""

import json
import os
import random
import shutil
import subprocess

import pytest
import torch

from fairseq_ext import ScoringOptions
from fairseq_ext.lists import Hypothesis, NBestList
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage.opening import open_model
from fairseq_ext.training.checkpoint import describe
from tests.forking import ENVIRONMENT, ROOT, Forked

FAMILIES = ("bert", "roberta", "xlm-roberta")
DEVICES = ("cpu", pytest.param("cuda", marks=pytest.mark.gpu))
TRAINING = "--user-dir fairseq_ext --log-format json --num-workers 0 --no-epoch-checkpoints".split()
WORDS = [f"w{number}" for number in range(24)]
BAD_WORD = "bad"  # No reference has it, so a reranker can learn to avoid it.
WITHOUT_BERT = not (ROOT / "fairseq_ext/models/bert").exists()  # The other families do not need it.


def tiny_tokenizer(family):
    """Whole words, with the special tokens and the pair template of the family."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    vocabulary = {word: index for index, word in enumerate([*special, *WORDS, BAD_WORD])}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>",
        pair="<s> $A </s> $B:1 </s>:1" if family == "bert" else "<s> $A </s> </s> $B </s>",
        special_tokens=[("<s>", 0), ("</s>", 2)],
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        cls_token="<s>",
        sep_token="</s>",
        pad_token="<pad>",
        unk_token="<unk>",
        mask_token="<mask>",
        model_input_names=["input_ids", "attention_mask"] + ["token_type_ids"] * (family == "bert"),
    )


def tiny_config(family, **changes):
    from transformers import AutoConfig

    settings = {
        "vocab_size": 32,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 130,
        "pad_token_id": 1,
        "type_vocab_size": 2 if family == "bert" else 1,
        "initializer_range": 0.2,  # Large enough for attention to matter.
    }
    return AutoConfig.for_model(family, **settings | changes)


def tiny_model(family, auto_class=None, **changes):
    """Random in every weight: stock initialisation would hide a lost bias or LayerNorm gain."""
    from transformers import AutoModel

    torch.manual_seed(0)
    model = (auto_class or AutoModel).from_config(tiny_config(family, **changes))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


def save_tiny_encoder(folder, family="bert", **changes):
    tiny_model(family, **changes).save_pretrained(folder)
    tiny_tokenizer(family).save_pretrained(folder)
    return folder


def tiny_reranker(family="bert", config=None, **settings):
    from fairseq_ext.models.encoder.network import EncoderReranker, EncoderSettings

    encoder, tokenizer = tiny_model(family, **config or {}), tiny_tokenizer(family)
    return EncoderReranker.from_encoder(encoder, tokenizer, EncoderSettings(**settings)).eval()


def save_tiny_teacher(folder, family="bert", layers=4, **settings):
    """An exported reranker whose scores lie well apart."""
    from fairseq_ext.models.storage.reranker import write_reranker

    teacher = tiny_reranker(family, {"num_hidden_layers": layers}, **settings)
    teacher.head.out_proj.weight.data *= 10
    write_reranker(folder, describe("hf_reranker", teacher.description()), teacher.state_dict())
    return teacher


def visibility(packing, sequence):
    """[length, length]: whether the row's token sees the column's, by a plain loop."""
    start, length = packing.starts[sequence], packing.lengths[sequence]
    visible = torch.eye(length, dtype=torch.bool)
    visible[:, : packing.stems[sequence]] = True
    for token, parent in enumerate(packing.parents[start : start + length].tolist()):
        if parent >= 0:
            visible[token] |= visible[parent]
    return visible


def random_lists(count, seed=0, max_size=7):
    """Ragged lists with shared prefixes and duplicates, whose decoder scores mean nothing."""
    rng = random.Random(seed)
    lists = []
    for index in range(count):
        reference = rng.choices(WORDS, k=rng.randint(4, 9))
        hypotheses = []
        for _ in range(rng.randint(1, max_size)):
            words = [BAD_WORD if rng.random() < 0.2 else word for word in reference]
            words = words[: len(words) - (rng.random() < 0.2)]
            hypotheses.append(Hypothesis(" ".join(words), round(-rng.random(), 4)))
        source = " ".join(reversed(reference))
        lists.append(NBestList(index, hypotheses, source, [" ".join(reference)]))
    return lists


def write_split(folder, split, lists):
    folder.mkdir(exist_ok=True)
    lines = {
        "nbest": [
            f"{nbest.id} ||| {h.text} ||| F0= {h.score} ||| {h.score}"
            for nbest in lists
            for h in nbest.hypotheses
        ],
        "src": [nbest.source for nbest in lists],
        "ref": [nbest.references[0] for nbest in lists],
    }
    for extension, rows in lines.items():
        text = "".join(f"{row}\n" for row in rows)
        (folder / f"{split}.{extension}").write_text(text, encoding="utf-8")


def write_data_with_one_answer(folder, answer, **sizes):
    """Write splits in which every source has this reference, which a model learns at once."""
    for seed, (split, size) in enumerate(sizes.items()):
        lists = random_lists(size, seed)
        for nbest in lists:
            nbest.references = [answer]
        write_split(folder, split, lists)


def write_documents(path, count, seed):
    """Each document keeps to three words, so context tells both the masked word and the label."""
    rng = random.Random(seed)
    documents = []
    for _ in range(count):
        words = rng.sample(WORDS, 3)
        lines = [rng.choices(words, k=rng.randint(2, 9)) for _ in range(rng.randint(1, 12))]
        documents.append("".join(" ".join(line) + "\n" for line in lines))
    path.write_text("\n".join(documents))


def save_checkpoint(network, kind, path, **changes):
    description = describe(kind, network.description()) | changes
    weights = {f"network.{name}": tensor for name, tensor in network.state_dict().items()}
    torch.save({"model": weights, "task_state": {"fairseq_ext": description}}, path)
    return path


def load_reranker(path, options=None, files=None):
    return open_model(ModelSpec.parse(path, files=files), "reranker").scorer(
        options or ScoringOptions()
    )


def set_precision(network, precision, fused=True):
    """Make an encoder reranker ready for scoring, as loading it does."""
    from fairseq_ext.engine.encoder import lower_encoder_precision
    from fairseq_ext.models.encoder.stored import TOLERANCE
    from fairseq_ext.models.scorer import RerankerScorer

    options, score = ScoringOptions(precision=precision, fused=fused), RerankerScorer(network).score
    return lower_encoder_precision("tiny", network.encoder, options, score, TOLERANCE)


def export_model(checkpoint, folder, files=None, adapter=False):
    model = open_model(ModelSpec.parse(checkpoint, files=files))
    (model.export_adapter if adapter else model.export)(folder)


def start(program, *arguments, cwd=ROOT, environment=()):
    """Start an installed command on this checkout, on the CPU, with one thread."""
    return subprocess.Popen(
        [shutil.which(program, path=ENVIRONMENT["PATH"]) or program, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | ENVIRONMENT | dict(environment),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def fork(program, *arguments, **options):
    """Like `start`, but seconds faster, for fairseq's commands, `fairseq-ext` or `python FILE`."""
    return Forked(program, arguments, **options)


def finish(process, check=True):
    try:
        stdout, stderr = process.communicate(timeout=300)
    finally:
        process.kill()
    assert not check or process.returncode == 0, stdout[-2000:] + stderr[-4000:]
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def start_training(*arguments, **options):
    return fork("fairseq-train", *TRAINING, *arguments, **options)


def train(*arguments, check=True, **options):
    return finish(start_training(*arguments, **options), check)


def logged(result, tag):
    """The JSON records that fairseq logged under `tag`, with numbers as floats."""
    marker = f"| {tag} | "
    lines = result.stdout.replace(f"[{tag}][INFO] - ", marker).splitlines()  # As hydra logs.
    rows = [json.loads(line.split(marker)[1]) for line in lines if marker + "{" in line]
    return [{k.removeprefix(f"{tag}_"): float(v or "nan") for k, v in r.items()} for r in rows]
