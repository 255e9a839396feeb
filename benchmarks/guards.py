"""How often the guards fire on professional translations, and how many added faults they catch.

python benchmarks/guards.py SOURCE REFERENCE [--show N] [--join N]

Each fault is put into every reference that can have it. A faulty text is judged alone, and then
beside its reference, as in a list that has a sound hypothesis. It is caught if a guard fires that
does not for the reference.
"""

import argparse
import random
import re
from collections import Counter

from fairseq_ext.faults.gross import GrossFaults
from fairseq_ext.faults.guards import run_guards
from fairseq_ext.lists import Hypothesis, NBestList
from fairseq_ext.lists.lines import read_lines

Pair = tuple[str, ...]  # A source, its faulty translation, and perhaps a new sound one.
RANDOM = random.Random(1)
MARKUP = {
    "{name}": "{nom}",
    "%(count)s": "%(Anzahl)s",
    "%s": "",
    "{{user}}": "{{Nutzer}}",
    '<a href="/help">x</a>': '<a href="/hilfe">x</a>',
    "<b>x</b>": "<b>x",
    "https://example.org/help": "https://example.org/hilfe",
    "@user8": "@Nutzer8",
}
SENTENCE_END = re.compile(r"(?<=[^\W\d_A-ZА-Я]{3}[.!?]) (?=[A-ZÄÖÜА-Я])|(?<=[。！？])(?=\w)")


def shared_number(source: str, text: str) -> re.Match | None:
    wanted = set(re.findall(r"\d+", source))
    found = [each for each in re.finditer(r"\d+", text) if each[0] in wanted]
    return RANDOM.choice(found) if found else None


def changed_number(source: str, text: str) -> Pair | None:
    if not (found := shared_number(source, text)):
        return None
    number = int(found[0])
    new = RANDOM.choice([number * 10 + 10 * (not number), number + RANDOM.randint(1, 9)])
    return source, f"{text[: found.start()]}{new}{text[found.end() :]}"


def lost_number(source: str, text: str) -> Pair | None:
    found = shared_number(source, text)
    return found and (source, text[: found.start()] + text[found.end() :])


def broken_markup(source: str, text: str) -> Pair:
    right, wrong = RANDOM.choice(list(MARKUP.items()))
    return f"{right} {source}", f"{wrong} {text}", f"{right} {text}"


def foreign_word(source: str, text: str) -> Pair:
    words = ["غرفة", "방"] if re.search("[а-я]", text) else ["комната", "غرفة", "방"]
    word = RANDOM.choice(words + ["房间"] * text.isascii())
    return source, f"{text[: len(text) // 2]} {word} {text[len(text) // 2 :]}"


def dropped_sentence(source: str, text: str) -> Pair | None:
    if len(sentences := SENTENCE_END.split(text)) < 2 or not SENTENCE_END.search(source):
        return None
    del sentences[RANDOM.randrange(len(sentences))]
    return source, " ".join(sentences)


def refusal(source: str, text: str) -> Pair:
    return source, RANDOM.choice(
        ["I'm sorry, but I can't help with that.", "I cannot translate it."]
    )


FAULTS = (changed_number, lost_number, broken_markup, foreign_word, dropped_sentence, refusal)


def fired(source: str, *texts: str) -> set[str]:
    """On the first text."""
    gross = GrossFaults(NBestList(0, list(map(Hypothesis, texts)), source)).of(0)
    return {name for name, values in run_guards(texts, source).items() if values[0]} | set(gross)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("files", nargs=2)
    parser.add_argument("--show", type=int, default=0, help="false alarms of each guard")
    parser.add_argument("--join", type=int, default=1, help="lines that make one text")
    args = parser.parse_args()
    pairs = list(zip(*map(read_lines, args.files), strict=True))
    groups = (pairs[start : start + args.join] for start in range(0, len(pairs), args.join))
    pairs = [tuple(map(" ".join, zip(*group, strict=True))) for group in groups]
    alarms: Counter[str] = Counter()
    for source, text in pairs:
        alarms.update(names := fired(source, text))
        alarms["any"] += bool(names)
        if any(alarms[name] <= args.show for name in names):
            print(f"  {sorted(names)}\n    {source}\n    {text}")
    print("false alarms:", *(f"{name} {n / len(pairs):.1%}" for name, n in alarms.most_common()))
    for add in FAULTS:
        faulty = [(*found, text)[:3] for source, text in pairs if (found := add(source, text))]
        alone = sum(
            bool(fired(source, text) - fired(source, sound)) for source, text, sound in faulty
        )
        in_a_list = sum(
            bool(fired(s, text, sound) - fired(s, sound, text)) for s, text, sound in faulty
        )
        count = len(faulty) or 1
        print(
            f"{add.__name__}: {alone / count:.1%} of {len(faulty)}, "
            f"in a list {in_a_list / count:.1%}"
        )


if __name__ == "__main__":
    main()
