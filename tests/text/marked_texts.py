"""Random sentences with markup and rare characters in them."""

PAIRS = [
    ("<b>", "</b>"),
    ('<g id="1">', "</g>"),
    ("<s>", "</s>"),
    ("**", "**"),
    ("[", "](docs/a.md)"),
    ("[color=red]", "[/color]"),
    (":ref:`", " <top>`"),
]
MARKS = ["%s", "%d", "{name}", "{{user.name}}", '<x id="2"/>', "`make clean`", "``None``"]
MARKS += [":func:`len`", "https://example.org/~anna/a_b", "help@example.org", "<code>a < b</code>"]
CHARACTERS = ["🎉", "👩‍👧", "½", "10⁶", "µg", "→", "¥", "東京", "™"]
WORDS = "the old cat sleeps in a house".split()


def marked_sentence(rng):
    """Return a sentence, and what its translation has to hold."""
    words, kept = rng.choices(WORDS, k=rng.randint(3, 6)), []
    for _ in range(rng.randint(1, 3)):
        kept.append(rng.choice(MARKS + CHARACTERS))
        words.insert(rng.randint(0, len(words)), kept[-1])
    for start, end in rng.sample(PAIRS, rng.randint(0, 2)):
        place = rng.randrange(len(words))
        if words[place] in WORDS or (start[0] == "<" and words[place][0] not in ":*"):
            words[place] = start + words[place] + end
            kept += [start, end.strip()]
    return " ".join(words), kept


def marked_text(rng):
    """Return one or two sentences with white space at their edges, and what has to be kept."""
    sentences = [marked_sentence(rng) for _ in range(rng.randint(1, 2))]
    text = rng.choice([". So ", "\n", "\t"]).join(sentence for sentence, _ in sentences)
    before, after = rng.choices(["", " ", "\t", "\u200b"], k=2)
    return before + text + after, [each for _, kept in sentences for each in kept]
