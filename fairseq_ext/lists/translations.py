"""A file with one translation for each list, such as `rerank` writes and `evaluate` reads."""

from collections.abc import Sequence
from dataclasses import replace

from fairseq_ext.errors import InputError, counted
from fairseq_ext.files import StrPath
from fairseq_ext.lists.answers import keep_answers
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.lists.reading import NBestFile
from fairseq_ext.lists.scorer import Lists
from fairseq_ext.lists.sentences import OUTPUT_KEYS, SentenceFile, in_order_of, read_sentences
from fairseq_ext.text.subwords import join_plain_marks


def read_translations(path: StrPath, text_key: str | None) -> SentenceFile:
    # `rerank` calls the pick "text", whatever other keys it passes through.
    return read_sentences(path, ("text", *OUTPUT_KEYS), text_key)


def texts_for(file: SentenceFile, lists: Lists, name: str, options: ReadingOptions) -> list[str]:
    """The texts in the order of the lists called `name`, and cleaned as their hypotheses are."""
    if not file.fits(len(lists)):
        raise InputError(
            f"has {counted(len(file), 'line')}, but {name} has {counted(len(lists), 'list')}",
            "Give the output of `rerank` for the same lists",
            path=file.name,
        )
    texts = [file[index] for index in in_order_of(file, [nbest.id for nbest in lists])]
    if not options.cleans:
        return texts
    pairs = zip(lists, map(join_plain_marks, texts), strict=True)
    own = [replace(nbest, hypotheses=[Hypothesis(text)]) for nbest, text in pairs]
    for nbest in own:
        keep_answers(nbest)
    return [nbest.texts[0] for nbest in own]


def risks_for(file: SentenceFile, lists: Lists) -> list[float | None] | None:
    """The risks in the JSON lines of `rerank`, in the order of the lists."""
    if not (records := file.records):
        return None
    found = (records[index].get("risk") for index in in_order_of(file, [n.id for n in lists]))
    return [risk if isinstance(risk, float) and 0 <= risk <= 1 else None for risk in found]


def as_pool(
    files: Sequence[SentenceFile], lists: NBestFile, options: ReadingOptions
) -> list[NBestList]:
    """The files as the systems of a pool, with the sources and references of the lists."""
    systems = {file.name: texts_for(file, lists, lists.name, options) for file in files}
    return [
        replace(
            nbest, hypotheses=[Hypothesis(own[i], system=name) for name, own in systems.items()]
        )
        for i, nbest in enumerate(lists)
    ]
