"""The segments of WMT's SGML and XML and of IWSLT's XML, few of which are well-formed."""

import html
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from hyper_mt.errors import UserError

Key = tuple[str, str]  # a document's id and a segment's

_OPENING = re.compile(r"\s*<(\?xml|!doctype|mteval|dataset|(src|ref|tst)set|doc|seg)[\s>]", re.I)
_ELEMENT = re.compile(
    r"<!--.*?(?:-->|\Z)"
    r"|<(?P<tag>doc|src|ref|hyp|srcset|refset|tstset|seg)(?P<attributes>\s[^<>]*?)?"
    r"(?:/>|>(?:(?<=>)(?P<text>.*?)(?P<end></seg\s*>|(?=<(?:doc|src|ref|hyp|seg|srcset|refset|tstset)\b)|\Z)))",
    re.I | re.S,
)
_ATTRIBUTE = re.compile(r"""([\w:]+)\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")
_ENTITY = re.compile(r"&#?\w+;")
_ROLES = {
    "srcset": "src",
    "refset": "ref",
    "tstset": "hyp",
    "src": "src",
    "ref": "ref",
    "hyp": "hyp",
}


@dataclass(frozen=True)
class Version:
    """One text of a file: its source, one reference, or one system's output."""

    role: str  # src, ref or hyp; empty if the file does not say
    author: str
    language: str
    keys: list[Key]
    lines: list[str]

    def in_order_of(self, other: "Version") -> list[str]:
        """Two files may hold the same documents in another order."""
        by_key = dict(zip(self.keys, self.lines, strict=False))
        is_same_set = len(by_key) == len(self.lines) == len(other.keys) and by_key.keys() == set(
            other.keys
        )
        return [by_key[key] for key in other.keys] if is_same_set else self.lines


def is_markup(lines: Iterable[str]) -> tuple[bool, Iterator[str]]:
    """By the first line that is not blank. Also returns the lines, none of them used up."""
    stream, start = iter(lines), []
    for line in stream:
        start.append(line)
        if line.strip():
            break
    return bool(start and _OPENING.match(start[-1] + " ")), itertools.chain(start, stream)


def read_versions(lines: Iterable[str], name: str, role: str | None = None) -> list[Version]:
    """Plain lines are one version. Of a file with several roles, only those of `role`."""
    marked, lines = is_markup(lines)
    if not marked:
        return [Version("", "", "", [], list(lines))]
    versions = _parse("\n".join(lines), name)
    if role is None or len({version.role for version in versions}) == 1:
        return versions
    if wanted := [version for version in versions if version.role == role]:
        return wanted
    raise UserError(f"{name} has no <{role}> segments: give a file that has")


def read_sources(lines: Iterable[str], name: str) -> Iterator[str]:
    """Plain lines as they come, or the segments of the one source text."""
    marked, lines = is_markup(lines)
    if marked:
        first, *others = read_versions(lines, name, "src")
        if others:
            raise UserError(f"{name} holds {1 + len(others)} texts: give a file with one")
        lines = iter(first.lines)
    yield from lines


def _parse(text: str, name: str) -> list[Version]:
    # As in sacreBLEU, SGML's entities stay: its files have bare ampersands beside them.
    is_xml = re.match(r"\s*<(\?xml|mteval|dataset)", text) is not None
    found: dict[tuple[str, str, str], list[tuple[Key, str]]] = defaultdict(list)
    role = author = language = document = ""
    for element in _ELEMENT.finditer(text):
        tag = (element["tag"] or "").lower()
        given = {k.lower(): "".join(v) for k, *v in _ATTRIBUTE.findall(element["attributes"] or "")}
        if tag in _ROLES:
            role, language = _ROLES[tag], given.get("lang", "")
            author = "".join(
                given.get(key, "") for key in ("translator", "system", "refid", "sysid")
            )
        elif tag == "doc":
            document = given.get("docid", given.get("id", ""))
            author = given.get("sysid", author)
        elif tag == "seg":
            if element["end"] == "":
                line = text.count("\n", 0, element.start()) + 1
                raise UserError(
                    f"{name}, line {line}: this <seg> is not closed; is the file whole?"
                )
            content = re.sub(r"\s*\n\s*", " ", (element["text"] or "").strip())
            content = _unescape(content) if is_xml else content
            found[role, author, language].append(((document, given.get("id", "")), content))
    if not found:
        raise UserError(f"{name} is markup without any <seg>: give plain text, or WMT's or IWSLT's")
    return [
        Version(*who, [key for key, _ in rows], [line for _, line in rows])
        for who, rows in found.items()
    ]


def _unescape(content: str) -> str:
    if data := re.fullmatch(r"<!\[CDATA\[(.*)]]>", content):
        return data[1]
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), content).replace("\n", " ")
