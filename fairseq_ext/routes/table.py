"""The table of routes. No other code knows a route by its name."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from fairseq_ext.errors import InputError
from fairseq_ext.routes.given import GivenLists
from fairseq_ext.routes.lineup import Lineup
from fairseq_ext.routes.mender import Mender
from fairseq_ext.routes.model import ModelProposer
from fairseq_ext.routes.proposer import Proposer
from fairseq_ext.routes.student import STUDENT, Student


class Route(NamedTuple):
    """A way to a translation: its kinds of proposers, and whether their lists are reranked."""

    kinds: tuple[type[Proposer], ...]  # Their hypotheses stand in this order.
    reranks: bool
    help: str


EACH = "NAME"  # A row with this in its name is one route for each of its proposers, taken alone.
ROUTES = {
    "decoder": Route((GivenLists,), False, "your decoder's best"),
    "lists": Route((GivenLists,), True, "your hypotheses, reranked"),
    EACH: Route((ModelProposer,), False, "that model's best, and the trained one is writer"),
    "mended": Route((Mender,), False, "the writer's best when the memory leads it"),
    "own": Route((Mender, ModelProposer), True, "the models' hypotheses, reranked"),
    "all": Route((Mender, ModelProposer, GivenLists), True, "the models' and yours, reranked"),
    STUDENT: Route((Student,), False, "the writer alone, after it has learned from reranked picks"),
}
PLAIN_RERANKING = "lists"  # The only route of weights that hold none, as those from `tune`.


def proposer_kinds() -> dict[str, type[Proposer]]:
    """Return every kind of proposer that some route takes, by the name that weights give it."""
    kinds = [each for route in ROUTES.values() for each in route.kinds]
    kinds += filter(None, [each.cheaper_kind() for each in kinds])
    return {each.kind: each for each in kinds}


def may_compare(names: Collection[str] | None) -> list[Route]:
    """Return the rows that routes of these names come from, or without names all rows."""
    names_a_proposer = any(name not in ROUTES for name in names or ())
    return [
        route
        for name, route in ROUTES.items()
        if not names or (names_a_proposer if EACH in name else name in names)
    ]


def line_up(proposers: Sequence[Proposer]) -> dict[str, Lineup]:
    """Return the routes that these proposers allow, in the table's order.

    A route does without a kind that is absent, unless it would then be the same as another.
    """
    names = [each.name for each in proposers]
    if twice := [name for name in names if names.count(name) > 1]:
        raise _name_is_taken(twice[0])
    found: dict[str, Lineup] = {}
    incomplete = []
    for name, route in ROUTES.items():
        taken = [each for kind in route.kinds for each in proposers if type(each) is kind]
        if EACH in name:
            for each in taken:
                if (own := name.replace(EACH, each.name)) in ROUTES:
                    raise _name_is_taken(each.name)
                found[own] = Lineup([each], route.reranks)
        elif taken:
            found[name] = Lineup(taken, route.reranks)
            if set(map(type, taken)) != set(route.kinds):
                incomplete.append(name)
    for name in reversed(incomplete):
        if list(found.values()).count(found[name]) > 1:
            del found[name]
    return found


def _name_is_taken(name: str) -> InputError:
    return InputError(f"a model cannot be named {name}, as a route is", "Give another name=")
