"""Greedy translation with the model in this folder, one sentence a line:

    pip install onnxruntime sentencepiece
    python translate.py < source.txt > translations.txt

A line is not split into sentences, and nothing is carried past the model. If settings.json says
that the model takes Moses' tokens, text goes in and comes out lowercased and tokenised.
"""

import itertools
import json
import sys
import unicodedata
from pathlib import Path

import numpy as np
import onnxruntime
import sentencepiece

LINES_AT_ONCE, BATCH = 1000, 32


class Translator:
    def __init__(self, folder: Path = Path(__file__).parent) -> None:
        self.settings = json.loads((folder / "settings.json").read_text())
        self.model = onnxruntime.InferenceSession(folder / "model.onnx")
        self.subwords = sentencepiece.SentencePieceProcessor(
            model_proto=(folder / "sentencepiece.model").read_bytes()
        )

    def translate(self, lines: list[str]) -> list[str]:
        results = [
            " ".join(filter(None, line.strip().replace("\t", " ").split(" "))) for line in lines
        ]
        # A line without a letter or a digit is copied.
        sources = {
            n: self._encode(line) for n, line in enumerate(results) if any(map(str.isalnum, line))
        }
        order = sorted(sources, key=lambda n: len(sources[n]))
        for start in range(0, len(order), BATCH):
            batch = order[start : start + BATCH]
            for n, ids in zip(batch, self._search([sources[n] for n in batch]), strict=True):
                text = bytes.fromhex("".join(self.settings["spellings"][i] for i in ids))
                results[n] = " ".join(filter(None, text.decode(errors="replace").split(" ")))
        return results

    def _encode(self, line: str) -> list[int]:
        pieces = self.subwords.encode(unicodedata.normalize("NFC", line))
        if len(pieces) >= self.settings["longest_source"]:
            raise ValueError(f"too long for the model, so split it: {line[:60]}...")
        return [*(self.settings["id_of_piece"][piece] for piece in pieces), self.settings["eos"]]

    def _search(self, sources: list[list[int]]) -> list[list[int]]:
        pad, eos = self.settings["pad"], self.settings["eos"]
        source = np.array([*itertools.zip_longest(*sources, fillvalue=pad)], np.int64).T
        limits = np.array([self.settings["length_limits"][len(ids)] for ids in sources])
        previous, rows = np.full((len(sources), 1), eos, np.int64), np.arange(len(sources))
        found: dict[int, list[int]] = {}
        while len(rows):
            (scores,) = self.model.run(None, {"source": source[rows], "previous": previous})
            scores[:, [pad, eos] if previous.shape[1] == 1 else [pad]] = -np.inf
            words = scores.argmax(1)
            ends = (words == eos) | (previous.shape[1] > limits[rows])
            found |= dict(zip(rows[ends].tolist(), previous[ends, 1:].tolist(), strict=True))
            rows, previous = rows[~ends], np.column_stack([previous, words])[~ends]
        return [found[row] for row in range(len(sources))]


if __name__ == "__main__":
    translator, stream = Translator(), (line.decode("utf-8-sig") for line in sys.stdin.buffer)
    while chunk := list(itertools.islice(stream, LINES_AT_ONCE)):
        sys.stdout.buffer.writelines(f"{line}\n".encode() for line in translator.translate(chunk))
