"""The text of TMX's segments, in which inline elements become markup that is protected."""

from collections import Counter
from collections.abc import Hashable, Iterator
from xml.etree.ElementTree import Element

from fairseq_ext.text.markup import find_marks

_CODES = ("bpt", "ept", "ph", "it", "ut")  # Each holds markup of the translated document.


def segment_texts(source: Element, target: Element) -> tuple[str, str]:
    """Return the texts with the document's own markup, such as `<b>` or `%s`, if it is all known.

    Otherwise XLIFF's `<g>` and `<x/>` stand for the elements, with the same ids on both sides.
    """
    if not (len(source) or len(target)):
        return source.text or "", target.text or ""
    first, second = _with_own_markup(source), _with_own_markup(target)
    if first is not None and second is not None:
        return first, second
    ids: dict[Hashable, int] = {}
    first, second = ("".join(_with_tags(each, ids, Counter())) for each in (source, target))
    return first, second


def _with_own_markup(segment: Element) -> str | None:
    pieces, spans = [segment.text or ""], []
    end = len(pieces[0])
    for element in segment:
        code, tail = "".join(element.itertext()), element.tail or ""
        if element.tag not in _CODES or not code:
            return None
        spans.append((end, end + len(code)))
        pieces += [code, tail]
        end += len(code) + len(tail)
    text = "".join(pieces)
    exposed = list(text)
    for mark in find_marks(text):
        exposed[mark.start : mark.end] = " " * (mark.end - mark.start)
    return None if any("".join(exposed[start:end]).strip() for start, end in spans) else text


def _with_tags(parent: Element, ids: dict[Hashable, int], seen: Counter[Hashable]) -> Iterator[str]:
    yield parent.text or ""
    for element in parent:
        if element.tag == "ept":
            yield "</g>"
        else:
            number = ids.setdefault(_identity(element, seen), len(ids) + 1)
            if element.tag == "bpt":
                yield f'<g id="{number}">'
            elif element.tag in _CODES or not (element.text or len(element)):
                yield f'<x id="{number}"/>'
            else:
                yield f'<g id="{number}">{"".join(_with_tags(element, ids, seen))}</g>'
        yield element.tail or ""


def _identity(element: Element, seen: Counter[Hashable]) -> Hashable:
    """Return the key that matches an inline element with its twin on the other side.

    The attribute `x` pairs them. Without it, equal elements pair in their order.
    """
    code = element.text if element.tag in _CODES else None
    kind = (element.tag, element.get("x") or (element.get("type"), code))
    seen[kind] += 1
    return kind, seen[kind]
