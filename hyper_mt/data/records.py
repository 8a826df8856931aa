"""Pairs out of files that label each text with its language: JSON Lines and TMX."""

import functools
import json
from collections.abc import Iterable, Iterator
from xml.etree import ElementTree

from hyper_mt.data.columns import find_columns
from hyper_mt.data.compression import File, reading
from hyper_mt.data.text import Pair, compose, read_as_written
from hyper_mt.errors import UserError
from hyper_mt.support.progress import say

Record = dict[str, object]

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# These hold the original document's formatting codes, and no text.
_CODES = "bpt", "ept", "it", "ph", "ut"


def read_json_lines(file: File, languages: Pair, encoding: str) -> Iterator[Pair]:
    """`{"translation": {"de": ..., "en": ...}}`, as Hugging Face has it, or the inner object."""

    def records() -> Iterator[Record]:
        for number, line in enumerate(read_as_written(file, encoding), 1):
            try:
                record = json.loads(line.strip() or "{}")
                inner = record.get("translation")
            except (ValueError, AttributeError, RecursionError):
                raise UserError(f"{file}, line {number}: not one JSON object") from None
            if record:
                yield inner if isinstance(inner, dict) else record

    return _pairs(records(), languages, file)


def read_tmx(file: File, languages: Pair) -> Iterator[Pair]:
    def records() -> Iterator[Record]:
        with reading(file) as content:
            try:
                for _, element in ElementTree.iterparse(content):
                    if _name(element) == "tu":
                        yield {
                            variant.get(_XML_LANG) or variant.get("lang", ""): "".join(
                                map(_text, variant.iterfind("{*}seg"))
                            )
                            for variant in element.iterfind("{*}tuv")
                        }
                        element.clear()
            except (ElementTree.ParseError, ValueError) as error:
                raise UserError(
                    f"{file} is not well-formed TMX ({error}): export it again"
                ) from None

    return _pairs(records(), languages, file)


def _name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _text(element: ElementTree.Element) -> str:
    inner = (
        ("" if _name(child) in _CODES else _text(child)) + (child.tail or "") for child in element
    )
    return (element.text or "") + "".join(inner)


def _pairs(records: Iterable[Record], languages: Pair, file: File) -> Iterator[Pair]:
    places_in = functools.lru_cache(functools.partial(find_columns, languages=languages))
    found, lacking, labels = 0, 0, ["nothing"]
    for record in records:
        places, values = places_in(tuple(record)), list(record.values())
        source, target = (values[n] for n in places) if places else (None, None)
        if isinstance(source, str) and isinstance(target, str):
            found += 1
            # JSON can spell half of a character, which no file can hold.
            source, target = (
                compose(text.encode(errors="replace").decode()) for text in (source, target)
            )
            yield source.replace("\0", " "), target.replace("\0", " ")
        else:
            lacking, labels = lacking + 1, list(record)
    if not found:
        raise UserError(
            f"{file} has no texts in both {' and '.join(languages)}, but {', '.join(labels)}: "
            "check --source and --target"
        )
    if lacking:
        say(f"skipped {lacking:,} entries of {file} that lack one of the two languages")
