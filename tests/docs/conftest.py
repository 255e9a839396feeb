"""A checkout with the files that the manual names, and tiny models under the hub's names."""

import shutil

import pytest
from transformers import AutoModelForPreTraining

from tests.catalogues.support import HEADER
from tests.docs.shell import fast_bash
from tests.learned_metrics.models import REFERENCES
from tests.lists.test_past import tmx, unit
from tests.lm.models import save_tiny_lm
from tests.support import (
    ROOT,
    random_lists,
    save_tiny_encoder,
    save_tiny_teacher,
    tiny_model,
    tiny_tokenizer,
    write_documents,
    write_split,
)
from tests.translation.models import save_translation_model
from tests.tuning.test_pools import write_pool

TRANSLATORS = ("google-t5/t5-small", "google-t5/t5-base", "google/flan-t5-base")
COMETS = {"wmt22-comet-da": "regression", "wmt22-cometkiwi-da": "unified-qe", "encoder": "encoder"}


def shorten(data, lists):
    """Keep the first lists of each split, which show as well that a command runs."""
    for path in data.iterdir():
        lines = path.read_text(encoding="utf-8").splitlines(keepends=True)
        if path.suffix == ".nbest":
            kept = [line for line in lines if int(line.split()[0]) < lists]
        else:
            kept = lines[:lists]
        path.write_text("".join(kept), encoding="utf-8")


@pytest.fixture(scope="session")
def bash():
    with fast_bash() as run:
        yield run


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    """transformers takes a folder before a hub model of the same name."""
    root = tmp_path_factory.mktemp("stand-ins")
    save_tiny_encoder(root / "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    save_tiny_encoder(root / "FacebookAI/roberta-base", "roberta")
    save_tiny_lm(root / "HuggingFaceTB/SmolLM2-135M", max_position_embeddings=512)
    chat = save_tiny_lm(root / "HuggingFaceTB/SmolLM2-135M-Instruct")
    (chat / "chat_template.jinja").write_text("<s>{{ messages[0].content }} :")
    for name, own in COMETS.items():
        shutil.copytree(REFERENCES / own, root / "Unbabel" / name)
    for seed, split in enumerate(("valid", "test")):
        write_pool(root / "POOL" / split, 120, seed)
    for name in (*TRANSLATORS, "Helsinki-NLP/opus-mt-de-en"):
        save_translation_model(root / name, "t5")
    tokenizer = tiny_tokenizer("bert")
    tokenizer.add_special_tokens({"mask_token": "[MASK]"})
    for part in (tiny_model("bert", AutoModelForPreTraining), tokenizer):
        part.save_pretrained(root / "google/bert_uncased_L-2_H-128_A-2")
    save_tiny_teacher(root / "TEACHER")

    for seed, (split, count) in enumerate({"train": 48, "valid": 20, "test": 12}.items()):
        lists = random_lists(count, seed)
        for folder in (root, root / "DATA"):
            write_split(folder, split, lists)
        write_documents(root / f"DATA/{split}.txt", 2 * count, seed)
        numbers = [f"{len(text)}\n" for nbest in lists for text in nbest.texts]
        (root / f"{split}.comet").write_text("".join(numbers))
    for name in ("TEXT", "A.txt", "B.txt", "C.txt"):
        shutil.copy(root / "train.ref", root / name)
    shutil.copy(root / "train.src", root / "source.txt")
    pairs = ((f"{n.source}\nw1", f"{n.references[0]}\nw2") for n in random_lists(60, seed=3))
    tmx(*(unit(en=source, de=text) for source, text in pairs), name=root / "past.tmx")
    entries = (f'msgid "{n.source}"\nmsgstr "{n.references[0]}"\n\n' for n in random_lists(60, 4))
    (root / "past.po").write_text(HEADER + "".join(entries))
    (root / "corrections.tsv").write_text("w1 w3\tw3 w1\n")
    (root / "terms.tsv").write_text("w1\tw2\n")
    for name, text in {"next": "", "A": "w2 w1", "B": "w2 w3"}.items():
        (root / f"{name}.po").write_text(f'{HEADER}msgid "w1 w2"\nmsgstr "{text}"\n')
    shutil.copytree(ROOT / "examples", root / "examples")
    shorten(root / "examples/demo/data", 48)
    (root / ".venv/bin").mkdir(parents=True)
    (root / ".venv/bin/activate").touch()  # `bash` has the commands on its PATH already.
    return root


@pytest.fixture
def checkout(stand_ins, tmp_path):
    shutil.copytree(stand_ins, tmp_path, dirs_exist_ok=True)
    (tmp_path / "fairseq_ext").symlink_to(ROOT / "fairseq_ext")
    return tmp_path
