"""References and outputs out of files, lined up and as they are written."""

from collections.abc import Sequence
from pathlib import Path

from hyper_mt.data.segments import Version, read_versions
from hyper_mt.data.text import read_as_written
from hyper_mt.evaluation.bleu import Reference


def read_for_scoring(
    reference_files: Sequence[Path], output_files: Sequence[Path], encoding: str
) -> tuple[list[Reference], list[tuple[str, list[str]]], str | None]:
    """The references, each output with its name, and the language if the references name it."""

    def versions(path: Path, role: str | None) -> list[Version]:
        return read_versions(read_as_written(path, encoding), str(path), role)

    references = [version for path in reference_files for version in versions(path, "ref")]
    fullest = max(references, key=lambda version: len(version.lines))
    sources = (
        [v for v in versions(reference_files[0], None) if v.role == "src"] if fullest.keys else []
    )
    outputs = []
    for path in output_files:
        systems = versions(path, "hyp")
        for system in systems:
            name = f"{path}: {system.author}" if systems[1:] else str(path)
            outputs.append((name, _referenced(system, fullest, sources)))
    return (
        [_with_gaps(version, fullest) for version in references],
        outputs,
        fullest.language or None,
    )


def _with_gaps(reference: Version, fullest: Version) -> Reference:
    """A second translator may have done only some of the documents."""
    by_key = dict(zip(reference.keys, reference.lines, strict=False))
    if by_key and by_key.keys() < set(fullest.keys):
        return [by_key.get(key) for key in fullest.keys]
    return reference.in_order_of(fullest)


def _referenced(system: Version, reference: Version, sources: list[Version]) -> list[str]:
    """WMT's sources include test suites, which are translated but have no references."""
    keys = system.keys or next((s.keys for s in sources if len(s.keys) == len(system.lines)), [])
    by_key = dict(zip(keys, system.lines, strict=False))
    if sources and set(reference.keys) < by_key.keys():
        return [by_key[key] for key in reference.keys]
    return system.in_order_of(reference)
