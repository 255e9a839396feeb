"""The approved entries of a PO or XLIFF file."""

from collections import Counter
from pathlib import Path

from fairseq_ext.lists.catalogues import State, open_catalogue
from fairseq_ext.lists.language_choice import agree, direction, other_languages
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.past.entries import UNAPPROVED, UNTRANSLATED, Entries

_CAUSES = {State.DRAFT: UNAPPROVED, State.UNTRANSLATED: UNTRANSLATED}


def read_catalogue(path: Path, wanted: LanguagePair) -> Entries:
    catalogue = open_catalogue(path, wanted.target)
    if not agree(catalogue.languages, wanted):
        raise other_languages([direction(catalogue.languages)], wanted)
    left_out = Counter(_CAUSES[each.state] for each in catalogue.messages if each.state in _CAUSES)
    entries = Entries(catalogue.languages, left_out=left_out)
    for line, pair in catalogue.approved_pairs():
        entries.add(line, pair)
    return entries
