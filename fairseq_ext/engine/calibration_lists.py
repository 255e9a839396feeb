"""A few model-written lists on which a lower precision is set up and then checked.

They are fixed, so that a model scores the same whatever input or shard it is given.
"""

from fairseq_ext.lists.nbest import Hypothesis, NBestList


def _lists(*rows: tuple[str, ...]) -> list[NBestList]:
    return [
        NBestList(index, [Hypothesis(text) for text in texts], source)
        for index, (source, *texts) in enumerate(rows)
    ]


CALIBRATION_LISTS = _lists(
    (
        'In 2019, the council said: "We won\'t close the bridge (yet)."',
        '2019 sagte der Stadtrat: "Wir werden die Brücke (noch) nicht schließen."',
        "En 2019, le conseil a déclaré qu'il ne fermerait pas le pont.",
        "В 2019 году совет заявил, что не закроет мост.",
        "2019年，市议会表示不会关闭这座桥。",
    ),
    ("Wo ist mein Koffer?", "Where is my suitcase?", "Where's the case of mine"),
)

CHECK_LISTS = _lists(
    (
        "A girl is feeding ducks by the pond.",
        "Ein Mädchen füttert Enten am Teich.",
        "Ein Mädchen füttert am Teich Enten.",
        "Ein Mädchen ist Fütterung Enten am Teich.",
        "Eine Mädchen ernährt Enten durch den Teich.",
        "Ein Mädchen füttert die Enten beim Teich",
    ),
    (
        "Die Preise sind im März leicht gestiegen.",
        "Prices rose slightly in March.",
        "Prices have risen easily in March.",
        "The prices are slightly increased in March.",
        "In March, prices went up a little.",
        "The prizes rose in the March.",
    ),
    (
        "He left the keys on the table.",
        "Er ließ die Schlüssel auf dem Tisch.",
        "Er hat die Schlüssel auf dem Tisch liegen lassen.",
        "Er verließ die Tasten auf der Tabelle.",
        "Il a laissé les clés sur la table.",
        "Er hinterließ den Schlüssel am Tisch.",
    ),
)
