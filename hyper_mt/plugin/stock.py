"""A run of fairseq's own Euclidean Transformer, behind the interfaces of ours."""

import argparse
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from fairseq import data
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.sequence_generator import SequenceGenerator
from torch import Tensor, nn

from hyper_mt.data.dictionary import SPECIAL_IDS, Dictionary
from hyper_mt.data.pool import chunks
from hyper_mt.decoding.fast_search import length_limit
from hyper_mt.errors import UserError
from hyper_mt.runs.checkpoint import Checkpoint

SENTENCES_PER_BATCH = 128
# fairseq passes other string settings to `eval`, or opens them as files.
_SAFE_STRINGS = ("activation_fn",)


class StockTransformer(nn.Module):
    def __init__(self, checkpoint: Checkpoint, source: Dictionary, target: Dictionary) -> None:
        super().__init__()
        saved = checkpoint.group("model")
        arch = saved["_name"]
        if not str(arch).startswith("transformer") or arch not in ARCH_MODEL_REGISTRY:
            raise UserError(
                f"{checkpoint.path} holds a {arch} model: translate with fairseq-interactive"
            )
        settings = {
            name: value
            for name, value in saved.items()
            if isinstance(value, int | float | None) or name in _SAFE_STRINGS
        }
        self.dictionary = _as_fairseqs(target)
        task = SimpleNamespace(
            source_dictionary=_as_fairseqs(source), target_dictionary=self.dictionary
        )
        self.model = ARCH_MODEL_REGISTRY[arch].build_model(argparse.Namespace(**settings), task)
        self.model.load_state_dict(dict(checkpoint.weights))

    def forward(self, source: Tensor, previous: Tensor) -> Tensor:
        return self.model(source, None, previous)[0]


def _as_fairseqs(dictionary: Dictionary) -> Any:
    theirs = data.Dictionary()
    for symbol in dictionary.symbols[SPECIAL_IDS:]:
        theirs.add_symbol(symbol, overwrite=True)
    return theirs


class StockSearch:
    """fairseq's generator, on a GPU if there is one."""

    def __init__(self, stock: StockTransformer) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model, self.dictionary = stock.model.to(self.device), stock.dictionary
        self.max_positions = self.model.max_positions()

    def __call__(
        self, sources: Sequence[Sequence[int]], beam: int, lenpen: float
    ) -> list[list[int]]:
        generator = SequenceGenerator(
            [self.model], self.dictionary, beam_size=beam, len_penalty=lenpen
        )
        translations: dict[int, list[int]] = {}
        for batch in chunks(
            sorted(range(len(sources)), key=lambda n: len(sources[n])), SENTENCES_PER_BATCH
        ):
            rows = [torch.tensor(sources[n], device=self.device) for n in batch]
            tokens = data.data_utils.collate_tokens(rows, self.dictionary.pad(), left_pad=True)
            lengths = torch.tensor([len(row) for row in rows], device=self.device)
            generator.max_len_b = length_limit(tokens.shape[1], self.max_positions[1])
            found = generator.generate(
                [self.model], {"net_input": {"src_tokens": tokens, "src_lengths": lengths}}
            )
            translations |= {
                n: best["tokens"][:-1].tolist() for n, (best, *_) in zip(batch, found, strict=True)
            }
        return [translations[n] for n in range(len(sources))]
