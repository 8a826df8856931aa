"""Cutting text into a dictionary's subwords: by sentencepiece, by BPE codes, or at spaces."""

import io
from collections.abc import Callable, Iterable
from pathlib import Path

import sentencepiece

from hyper_mt.data.dictionary import CONTINUED, UNK, Dictionary
from hyper_mt.data.text import tidy
from hyper_mt.errors import UserError
from hyper_mt.support.cores import usable_cores

# Lines to their ids, without EOS.
Encode = Callable[[Iterable[str]], list[list[int]]]

# Of the training text's subwords, this share must be ones that the model can make.
MIN_COVERAGE = 0.97
LINES_PER_THREAD = 32


def subword_encoder(dictionary: Dictionary, model: Path | None) -> Encode:
    """The dictionary says which kind of model is needed, if any."""
    if not (dictionary.is_sentencepiece or dictionary.is_bpe):
        return _by_symbols(dictionary, str.split)
    if model is None:
        flag = "--sentencepiece-model" if dictionary.is_sentencepiece else "--bpe-codes"
        raise UserError(
            f"the run has no subword model: give the one that its data was cut with as {flag}"
        )
    return (_by_sentencepiece if dictionary.is_sentencepiece else _by_codes)(dictionary, model)


def load_sentencepiece(path: Path) -> sentencepiece.SentencePieceProcessor:
    try:
        model = sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
        model.id_to_piece(UNK)
    except (RuntimeError, IndexError, ValueError):
        raise UserError(
            f"{path} is damaged, or is no sentencepiece model: copy it from the prepared data, "
            "or give the right one as --sentencepiece-model"
        ) from None
    return model


def _by_sentencepiece(dictionary: Dictionary, path: Path) -> Encode:
    model = load_sentencepiece(path)
    pieces = model.id_to_piece(list(range(len(model))))
    _check_fit(dictionary, set(pieces), path, "--sentencepiece-model")
    ids = [dictionary.ids.get(piece, UNK) for piece in pieces]
    is_direct = model.unk_id() == UNK and ids[UNK:] == list(range(UNK, len(ids)))

    def encode(lines: Iterable[str]) -> list[list[int]]:
        texts = list(map(tidy, lines))
        # A list starts threads, each of which takes as long as a dozen lines.
        threads = min(len(texts) // LINES_PER_THREAD, usable_cores())
        found = model.encode(texts, num_threads=threads) if threads else [*map(model.encode, texts)]
        return found if is_direct else [[ids[index] for index in line] for line in found]

    return encode


def _by_codes(dictionary: Dictionary, path: Path) -> Encode:
    from subword_nmt.apply_bpe import BPE

    rows = [
        line.split() for line in path.read_text("utf-8-sig", "replace").split("\n") if line.strip()
    ]
    if not rows or not all(len(row) in (2, 3) for row in rows):
        raise UserError(f"{path} holds no BPE codes: give those of subword-nmt as --bpe-codes")
    if len(rows[0]) == 3:  # fastBPE's, which have a count and no header
        rows = [["#version:", "0.2"], *rows]
    merges = {first + second for first, second, *_ in rows}
    subwords = {merge.removesuffix("</w>") for merge in merges} | {m + CONTINUED for m in merges}
    _check_fit(dictionary, subwords, path, "--bpe-codes")
    bpe = BPE(io.StringIO("\n".join(" ".join(row[:2]) for row in rows)))
    return _by_symbols(dictionary, lambda line: bpe.segment_tokens(line.split()))


def _by_symbols(dictionary: Dictionary, cut: Callable[[str], list[str]]) -> Encode:
    return lambda lines: [[dictionary.ids.get(s, UNK) for s in cut(line)] for line in lines]


def _check_fit(dictionary: Dictionary, subwords: set[str], path: Path, flag: str) -> None:
    entries = zip(dictionary.symbols, dictionary.counts, strict=True)
    merged = {s: count for s, count in entries if len(s.removesuffix(CONTINUED)) > 1}
    if sum(n for s, n in merged.items() if s in subwords) < MIN_COVERAGE * sum(merged.values()):
        raise UserError(
            f"{path} does not make this run's subwords: give the one that its data was cut with "
            f"as {flag}"
        )
