"""Every command that needs no model, and the Python API, on a tiny and on a large input.

    python benchmarks/every_command.py DATA [--lists 2000] [--only NAME...] [--keep FOLDER]

DATA has train.nbest.gz, train.src and train.ref. The systems, the glossary, the catalogues and the
memory are made from its first lists. Each case runs in a process of its own, beside a yardstick on
the same input. The times are CPU seconds, so other work on the machine adds little.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import nullcontext
from functools import cache
from itertools import islice
from pathlib import Path
from xml.sax.saxutils import escape

from fairseq_ext import read_lists
from fairseq_ext.lists.formats.json_lines import to_json

TINY, SYSTEMS, TERMS = 10, 4, 200


def ours(arguments):
    return ("fairseq-ext", *arguments.split())


def python(program):
    return (sys.executable, "-c", program)


YARDSTICKS = {
    "import numpy": python("import numpy"),
    "plain parse": python("import numpy; [line.split('|||') for line in open('nbest')]"),
    "sacrebleu": tuple("sacrebleu ref -i system0 -m bleu chrf".split()),
    "sacrebleu, all": tuple("sacrebleu all.ref -i all.hyp -m chrf".split()),
    "sacrebleu, test": tuple(
        "sacrebleu ref -i system0 system1 -m bleu chrf ter --paired-ar -f text".split()
    ),
    "Babel": python(
        "from babel.messages.pofile import read_po, write_po\n"
        "for name in 'new', 'system0', 'system1': catalogue = read_po(open(f'{name}.po', 'rb'))\n"
        "write_po(open('out.po', 'wb'), catalogue)"
    ),
    "ElementTree": python(
        "import numpy; from xml.etree.ElementTree import parse\n"
        "[parse(f'{name}.xliff') for name in ('new', 'system0', 'system1')][0].write('out.xliff')"
    ),
}
LISTS = "--nbest nbest --source src"
JUDGED = f"{LISTS} --reference ref"
FEATURES = "--feature mbr=chrf --feature guards"
EVALUATE = f"evaluate {JUDGED} --translations system1"
ALL_SYSTEMS = " ".join(f"system{number}" for number in range(SYSTEMS))
API = "from fairseq_ext import Reranker, read_lists\n"
# Each command, with its yardstick.
CASES = {
    "help": (ours("rerank --help"), "import numpy"),
    "inspect": (ours(f"inspect {JUDGED}"), "sacrebleu, all"),
    "convert": (ours(f"convert {JUDGED} --output lists.jsonl"), "plain parse"),
    "score": (ours(f"score {JUDGED} {FEATURES} --output scored.jsonl"), "sacrebleu, all"),
    "tune": (ours(f"tune {JUDGED} {FEATURES} --output weights.json"), "sacrebleu, all"),
    "rerank": (ours(f"rerank {LISTS}"), "plain parse"),
    "rerank-jsonl": (ours("rerank --nbest lists.jsonl --to jsonl"), "plain parse"),
    "rerank-weights": (ours(f"rerank {LISTS} --weights weights.json"), "sacrebleu, all"),
    "rerank-systems": (ours(f"rerank --systems {ALL_SYSTEMS} --source src"), "sacrebleu"),
    "rerank-glossary": (ours(f"rerank {LISTS} --glossary terms.tsv"), "plain parse"),
    "rerank-memory": (ours(f"rerank {LISTS} --memory past.po"), "sacrebleu, all"),
    "evaluate": (ours(EVALUATE), "sacrebleu, test"),
    "evaluate-html": (ours(f"{EVALUATE} --html report.html"), "sacrebleu, test"),
    "table": (ours("table --valid half0.jsonl --test half1.jsonl"), "sacrebleu, all"),
    "po": (ours("rerank --source new.po --systems system0.po system1.po"), "Babel"),
    "xliff": (
        ours("rerank --source new.xliff --systems system0.xliff system1.xliff"),
        "ElementTree",
    ),
    "api-import": (python(API), "import numpy"),
    "api-choose": (
        python(
            f"{API}reranker = Reranker()\n"
            "for nbest in read_lists('nbest', 'src'): reranker.choose(nbest.texts, nbest.source)"
        ),
        "sacrebleu, all",
    ),
}
# What writes the input of a case.
BEFORE = {
    "rerank-jsonl": [CASES["convert"][0]],
    "rerank-weights": [CASES["tune"][0]],
    "table": [ours(f"score --nbest half{i} {FEATURES} --output half{i}.jsonl") for i in range(2)],
}


def po(pairs):
    header = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\nLanguage: de\\n"\n'
    quoted = ([json.dumps(text, ensure_ascii=False) for text in pair] for pair in pairs)
    return [header, *(f'msgctxt "{n}"\nmsgid {a}\nmsgstr {b}\n' for n, (a, b) in enumerate(quoted))]


def xliff(pairs):
    units = (
        f'<trans-unit id="{n}"><source>{escape(a)}</source><target>{escape(b)}</target></trans-unit>'
        for n, (a, b) in enumerate(pairs)
    )
    return [
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">',
        '<file original="text" datatype="plaintext" source-language="en" target-language="de">',
        *("<body>", *units, "</body></file></xliff>"),
    ]


def glossary(lists):
    """Common long words of the sources. Any word of their first reference will do as a term."""
    counts = Counter(w for n in lists for w in n.source.split() if w.isalpha() and len(w) > 4)
    last_words = {w: n.references[0].split()[-1] for n in lists for w in n.source.split()}
    return [f"{word}\t{last_words[word].strip('.')}" for word, _ in counts.most_common(TERMS)]


def write_inputs(folder, lists, past):
    sources = [nbest.source for nbest in lists]
    files = {
        "nbest": [
            f"{n.id} ||| {h.text} ||| F0= {h.score * len(h.text):.4f} ||| {h.score}"
            for n in lists
            for h in n.hypotheses
        ],
        "src": sources,
        "ref": [nbest.references[0] for nbest in lists],
        "all.hyp": [text for nbest in lists for text in nbest.texts],
        "all.ref": [nbest.references[0] for nbest in lists for _ in nbest.texts],
        "terms.tsv": glossary(lists),
        "past.po": po((nbest.source, nbest.references[0]) for nbest in past),
    }
    files |= {f"half{i}": list(map(to_json, lists[i::2])) for i in range(2)}
    outputs = {f"system{i}": [n.texts[i % len(n.texts)] for n in lists] for i in range(SYSTEMS)}
    for name, texts in (outputs | {"new": [""] * len(lists)}).items():
        pairs = list(zip(sources, texts, strict=True))
        files |= {name: texts, f"{name}.po": po(pairs), f"{name}.xliff": xliff(pairs)}
    folder.mkdir(parents=True, exist_ok=True)
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")


@cache
def cpu_seconds(command, folder):
    def so_far():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = so_far()
    environment = os.environ | {"XDG_CACHE_HOME": str(folder.parent / "cache")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)}\n{done.stderr}")
    return so_far() - before


def main(args, root):
    data = (args.data / name for name in ("train.nbest.gz", "train.src", "train.ref"))
    lists = list(islice(read_lists(*data), 2 * args.lists))
    sizes = (TINY, len(lists) // 2)
    for size in sizes:
        write_inputs(root / str(size), lists[:size], lists[size : 2 * size])
    print("| Case | Yardstick |", *(f"{size:,} lists, s | × yardstick |" for size in sizes))
    print("|---|---|" + "--:|" * 2 * len(sizes))
    for name in args.only or CASES:
        command, yardstick = CASES[name]
        cells = [name, yardstick]
        for folder in (root / str(size) for size in sizes):
            for earlier in BEFORE.get(name, []):
                cpu_seconds(earlier, folder)
            own, theirs = cpu_seconds(command, folder), cpu_seconds(YARDSTICKS[yardstick], folder)
            cells += [f"{own:.2f}", f"{own / theirs:.1f}"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--lists", type=int, default=2000, help="in the large input")
    parser.add_argument("--only", nargs="+", choices=CASES, metavar="NAME", help="these cases")
    parser.add_argument("--keep", metavar="FOLDER", help="for the inputs, to profile a case there")
    arguments = parser.parse_args()
    with nullcontext(arguments.keep) if arguments.keep else tempfile.TemporaryDirectory() as name:
        main(arguments, Path(name).absolute())
