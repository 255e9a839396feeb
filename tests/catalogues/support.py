"""Small catalogues, and independent readers of what we write."""

import io
import shutil
import subprocess
from pathlib import Path

import pytest
from babel.messages.pofile import read_po

from fairseq_ext.lists.catalogues import Filling, State, open_catalogue

needs_msgfmt = pytest.mark.skipif(not shutil.which("msgfmt"), reason="there is no msgfmt on PATH")

HEADER = r"""msgid ""
msgstr ""
"Language: de\n"
"Content-Type: text/plain; charset=UTF-8\n"
"Plural-Forms: nplurals=2; plural=(n != 1);\n"

"""


def saved(path, text, language="", encoding="utf-8"):
    Path(path).write_bytes(text.encode(encoding))
    return open_catalogue(path, language)


def filled(catalogue, translate=str.upper):
    """The file's bytes, with every translation to which there is no objection."""
    fillings = {}
    for index, message in enumerate(catalogue.messages):
        if message.state is State.UNTRANSLATED:
            text = translate(message.source)
            fillings[index] = Filling("" if catalogue.objection(index, text) else text, "A note.")
    return catalogue.filled(fillings)


def msgfmt_errors(data):
    command = "msgfmt --use-fuzzy --check-format --output-file - -".split()
    result = subprocess.run(command, input=data, capture_output=True)
    return result.stderr.decode().splitlines()[:-1] or ["failed"] if result.returncode else []


def babel_messages(data):
    return [message for message in read_po(io.BytesIO(data), abort_invalid=True) if message.id]


def damaged(text, rng, signs):
    """The text with a few of its characters removed or replaced."""
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(["", *signs]) + text[at + rng.choice([0, 1, 1, 9]) :]
    return text
