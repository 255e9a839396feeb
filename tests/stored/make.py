"""Store what today's code writes for a recipe, for later releases to keep reading."""

import json
import shutil
from pathlib import Path

import torch

from fairseq_ext import FeatureSpec, Reranker, Weights, read_lists
from fairseq_ext.files import remove
from fairseq_ext.models.adapters import folder as adapters
from fairseq_ext.text.memory import shelf
from fairseq_ext.training.checkpoint import checkpoint_description, read_checkpoint
from fairseq_ext.weights import VERSION, model_hash
from tests.memory.test_fit import rewordings
from tests.runs import LAST, USER_DIR, Runs
from tests.support import finish, fork, random_lists, write_split
from tests.translation.models import save_word_translator

SAMPLES = Path(__file__).parent
WRITING_SAMPLE = SAMPLES / "v3/translator"  # It has the model and the lists for `make_routes`.
TRAINING = "--optimizer sgd"  # It keeps no state, which would double a checkpoint.
LISTS = "--nbest lists.nbest --source lists.src"
EXACT = "--device cpu --precision fp32"


def feature(recipe, model):
    files = recipe.files if model == LAST else ()
    return f"--feature {recipe.feature}={model} name=model {' '.join(files)}"


def export_command(recipe, folder):
    return f"export {LAST} {folder} " + " ".join(f"--{file}" for file in recipe.files)


def make(recipe, work):
    sample = work / "sample"

    def run(command):
        return finish(fork("fairseq-ext", *command.split(), cwd=sample)).stdout

    # A checkpoint holds its flags, so none may name a folder of this machine.
    (work / "fairseq_ext").symlink_to(USER_DIR)
    runs = Runs.prepared(recipe, work)
    trained = runs.train("trained", f"{TRAINING} --user-dir fairseq_ext")
    shutil.copytree(work / "data", sample / "data")
    for file in (trained.folder / LAST, *(work / f.partition("=")[2] for f in recipe.files)):
        shutil.copy(file, sample)
    description = checkpoint_description(state := read_checkpoint(sample / LAST), LAST)
    if "base_model" in description:
        shutil.copytree(work / "model", sample / "model")
        description["base_model"]["folder"] = "/moved/model"
        torch.save(state, sample / "renamed.pt")
        (sample / "renamed.pt").replace(sample / LAST)
    (sample / "validation.json").write_text(json.dumps(trained.validation, indent=2) + "\n")
    run(export_command(recipe, "export"))
    if recipe.feature:
        write_split(sample, "lists", random_lists(12, seed=4))
        run(f"score {LISTS} {feature(recipe, LAST)} {EXACT} --output scored.jsonl")
        run(f"tune {LISTS} --reference lists.ref {feature(recipe, 'export')} {EXACT}")
        run(f"rerank {LISTS} --weights weights.json {EXACT} --output reranked.txt")
    if recipe.name == "translator":  # It can write, so `fit` stores routes.
        write_split(work / "small", "valid", random_lists(12, seed=5))
        run(f"fit ../small routes --feature forward=export --routes own all {EXACT}")
        for path in (sample / "routes").iterdir():
            if path.name != "weights.json":
                remove(path)
        run(f"translate {LISTS} --weights routes --route all {EXACT} --output translated.txt")
    shutil.copytree(sample, SAMPLES / f"v{description['format_version']}" / recipe.name)


def make_routes(work):
    """Store the weights of a `fit`, and what each of their routes gives in `WRITING_SAMPLE`."""
    sample = shutil.copytree(WRITING_SAMPLE, work / "sample")
    stored = SAMPLES / "routes" / f"v{VERSION}"

    def run(command):
        return finish(fork("fairseq-ext", *command.split(), cwd=sample)).stdout

    write_split(work / "small", "valid", random_lists(12, seed=5))
    run(f"fit ../small new --feature forward=export {EXACT}")
    routes = json.loads((sample / "new/weights.json").read_text())["routes"]
    texts = {
        name: run(f"translate {LISTS} --weights new --route {name} {EXACT}").splitlines()
        for name in routes
    }
    stored.mkdir(parents=True)
    shutil.copy(sample / "new/weights.json", stored)
    (stored / "translated.json").write_text(json.dumps(texts, indent=2) + "\n")


def make_adapters(work):
    """Store a `fit`'s adapters over their base, with the scores that they give."""
    stored = SAMPLES / "adapters" / f"v{adapters.VERSION}"

    lists = random_lists(40, seed=1)
    for nbest in lists:  # The model lacks this character, so an embedding learns too.
        nbest.references = [f"{nbest.references[0]} <"]
    write_split(work / "data", "train", lists)
    write_split(work / "data", "valid", random_lists(12, seed=2))
    save_word_translator(work / "model")
    command = f"fit data out --model model prompt= lora-rank=2 lr=0.05 --routes lists {EXACT}"
    finish(fork("fairseq-ext", *command.split(), "--trust-pairs", cwd=work))
    for name in ("base", "neural"):
        shutil.copytree(work / "out/models" / name, stored / name)
    write_split(stored, "lists", lists[:4])
    command = f"score {LISTS} --feature reranker=neural name=model {EXACT} --output scored.jsonl"
    finish(fork("fairseq-ext", *command.split(), cwd=stored))


def make_memory(work):
    """Store a `fit`'s memory and `by_memory`, with the scores that they give."""
    stored = SAMPLES / "memory" / f"v{shelf.VERSION}"

    for seed, (split, size) in enumerate({"train": 250, "valid": 40}.items()):
        write_split(work / "data", split, rewordings(size, seed))
    finish(fork("fairseq-ext", *"fit data out --trust-pairs --routes lists".split(), cwd=work))
    stored.mkdir(parents=True)
    write_split(stored, "lists", rewordings(3, seed=0) + rewordings(9, seed=9)[3:])
    for name in ("memory", "by_memory"):
        shutil.copytree(work / "out/models" / name, stored / "models" / name)
    feature = FeatureSpec("reranker", str(stored / "models/by_memory"), name="by_memory")
    weights = Weights({"by_memory": 1.0}, [feature], {"by_memory": model_hash(feature)})
    weights.memory = stored / "models/memory"
    weights.save(stored / "weights.json")
    lists = read_lists(stored / "lists.nbest", stored / "lists.src")
    scores = [list(ranking.scores) for ranking in Reranker(stored).rank(lists)]
    (stored / "scores.json").write_text(json.dumps(scores) + "\n")
