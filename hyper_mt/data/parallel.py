"""A user's own parallel text: two aligned files, or one tab-separated file of pairs."""

from collections.abc import Iterator
from pathlib import Path

from hyper_mt.data.text import Pair, find_file, pair_up, read_lines
from hyper_mt.errors import UserError


def read_pairs(prefix: Path, languages: Pair, encoding: str = "utf-8") -> Iterator[Pair]:
    """The pairs in PREFIX.source and PREFIX.target (or .gz), or else in the file PREFIX itself."""
    source, target = (find_file(f"{prefix}.{language}") for language in languages)
    if source and target:
        return pair_up(read_lines(source, encoding), read_lines(target, encoding), (source, target))
    if table := find_file(prefix):
        return _read_table(table, encoding)
    missing = languages[1] if source else languages[0]
    raise UserError(
        f"{prefix}.{missing} does not exist: give the files' path without the language, "
        "or one tab-separated file"
    )


def _read_table(path: Path, encoding: str) -> Iterator[Pair]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip():
            continue
        cells = line.split("\t")
        while len(cells) > 2 and not cells[-1].strip():
            cells.pop()
        match cells:
            case [source, target]:
                yield source, target
            # Tatoeba's exports carry sentence numbers or a credit.
            case [source_id, source, target_id, target] if (
                source_id.isdigit() and target_id.isdigit()
            ):
                yield source, target
            case [source, target, credit] if credit.startswith("CC-BY"):
                yield source, target
            case _:
                raise UserError(
                    f"{path}, line {number}: {len(cells)} tab-separated field(s); "
                    "each line needs a source, one tab and a target"
                )
