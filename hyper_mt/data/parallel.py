"""A user's own parallel text, in whichever form its suffix says."""

import itertools
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from hyper_mt.data.columns import check_not_swapped, find_columns
from hyper_mt.data.compression import File, find_file, plain_name
from hyper_mt.data.records import read_json_lines, read_tmx
from hyper_mt.data.segments import is_markup, read_versions
from hyper_mt.data.tables import read_table
from hyper_mt.data.text import Pair, pair_up, read_lines
from hyper_mt.errors import UserError

SAMPLE_PAIRS = 200
_MARKUP = ".sgm", ".sgml", ".xml"
_NO_CORPUS = re.compile(r"(^|/)(__MACOSX/|\.|_about|readme|licen[cs]e)", re.I)


def read_pairs(
    path: Path, languages: Pair, encoding: str = "utf-8", columns: Sequence[str] | None = None
) -> Iterator[Pair]:
    """The pairs in PATH.source and PATH.target, or else in the file PATH itself.

    Args:
        columns: the languages in the order of a table's columns. They are taken on trust.
    """
    places = find_columns(columns, languages) if columns else (0, 1)
    if places is None:
        raise UserError(f"--columns must name {' and '.join(languages)}, with commas between")
    files = _files(path, languages)
    if len(files) == 2:
        pairs = _read_two(files[:: -1 if places[0] > places[1] else 1], encoding)
    else:
        pairs = _read_one(files[0], languages, encoding, columns)
    sample = list(itertools.islice(pairs, SAMPLE_PAIRS))
    if not sample:
        raise UserError(f"{files[0]} has no pairs: is it the right file?")
    if not columns:
        check_not_swapped(sample, languages, path)
    return itertools.chain(sample, pairs)


def _files(path: Path, languages: Pair) -> list[File]:
    """One for each language, or one for both."""
    source, target = (
        next(filter(None, map(find_file, _names(path, language))), None) for language in languages
    )
    if source and target:
        return [source, target]
    if file := find_file(path):
        if not file.is_file():
            raise UserError(f"{file} is a pipe, and a table is read twice: save it as a file")
        return _members(file, languages) if file.suffix.lower() == ".zip" else [file]
    raise UserError(
        f"{path}.{languages[1] if source else languages[0]} does not exist: give the files' path "
        "without the language, or one file with both"
    )


def _names(prefix: Path, language: str) -> list[str]:
    """WMT's test sets are PREFIX-src.en.sgm and PREFIX-ref.de.sgm."""
    marked = [
        f"{prefix}{role}.{language}{suffix}" for role in ("", "-src", "-ref") for suffix in _MARKUP
    ]
    return [f"{prefix}.{language}", *marked]


def _members(archive: Path, languages: Pair) -> list[File]:
    try:
        zipped = zipfile.ZipFile(archive)
    except zipfile.BadZipFile:
        raise UserError(f"{archive} is cut short or is no zip archive: fetch it again") from None
    names = [
        name for name in zipped.namelist() if not (name.endswith("/") or _NO_CORPUS.search(name))
    ]
    members = [zipfile.Path(zipped, name) for name in names]
    sides = [[m for m in members if _language_of(m) == language] for language in languages]
    if all(len(side) == 1 for side in sides):
        return [side[0] for side in sides]
    if len(members) == 1:
        return [members[0]]
    raise UserError(
        f"{archive} holds {len(members)} files, and not one corpus: unpack it, and name one"
    )


def _suffix(file: File) -> str:
    return plain_name(file).suffix.lower()


def _language_of(file: File) -> str:
    name = plain_name(file)
    return (name.with_suffix("") if _suffix(file) in _MARKUP else name).suffix[1:]


def _read_two(files: list[File], encoding: str) -> Iterator[Pair]:
    (marked, sources), (also_marked, targets) = (is_markup(read_lines(f, encoding)) for f in files)
    if marked or also_marked:
        source = read_versions(sources, str(files[0]), "src")[0]
        target = read_versions(targets, str(files[1]), "ref")[0]
        sources, targets = iter(source.lines), iter(target.in_order_of(source))
    return pair_up(sources, targets, (files[0], files[1]))


def _read_one(
    file: File, languages: Pair, encoding: str, columns: Sequence[str] | None
) -> Iterator[Pair]:
    suffix = _suffix(file)
    if suffix in (".jsonl", ".json", ".ndjson"):
        return read_json_lines(file, languages, encoding)
    if suffix == ".tmx":
        return read_tmx(file, languages)
    if suffix in _MARKUP:
        return _read_test_set(file, languages, encoding)
    if suffix in (".xlsx", ".xls", ".ods", ".parquet"):
        raise UserError(f"{file} is not text: export it as CSV")
    return read_table(file, languages, encoding, columns)


def _read_test_set(file: File, languages: Pair, encoding: str) -> Iterator[Pair]:
    """WMT's XML has the source and its references in one file. The first of those is taken."""
    firsts = {}
    for version in reversed(read_versions(read_lines(file, encoding), str(file))):
        if version.role != "hyp":
            firsts[version.language] = dict(zip(version.keys, version.lines, strict=False))
    places = find_columns(list(firsts), languages)
    if places is None:
        raise UserError(
            f"{file} does not hold both {' and '.join(languages)}: for two files, give their path "
            "without the language"
        )
    sources, targets = (list(firsts.values())[n] for n in places)
    return ((line, targets[key]) for key, line in sources.items() if key in targets)
