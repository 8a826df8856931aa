"""fairseq's generator behind our search's interface, and our search behind the generator's."""

import argparse
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from fairseq import utils
from fairseq.data import Dictionary, data_utils
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.sequence_generator import SequenceGenerator
from torch import Tensor

from hyper_mt.data.pool import chunks
from hyper_mt.errors import UserError
from hyper_mt.runs.run import Run
from hyper_mt.transformer.search import BeamSearch, length_limit

SENTENCES_PER_BATCH = 128
# fairseq passes other string settings to `eval`, or opens them as files.
_SAFE_STRINGS = ("activation_fn",)


class StockSearch:
    """Translates with a run of fairseq's own Euclidean Transformer."""

    def __init__(self, run: Run, state: dict[str, Any]) -> None:
        saved = state["cfg"]["model"]
        saved = saved if isinstance(saved, dict) else vars(saved)
        if (
            not str(saved["_name"]).startswith("transformer")
            or saved["_name"] not in ARCH_MODEL_REGISTRY
        ):
            raise UserError(
                f"{run.path} holds a {saved['_name']} model: translate with fairseq-interactive"
            )
        settings = {
            name: value
            for name, value in saved.items()
            if isinstance(value, int | float | None) or name in _SAFE_STRINGS
        }
        self.dictionary = Dictionary.load(str(run.path / f"dict.{run.target}.txt"))
        task = SimpleNamespace(source_dictionary=self.dictionary, target_dictionary=self.dictionary)
        self.model = ARCH_MODEL_REGISTRY[saved["_name"]].build_model(
            argparse.Namespace(**settings), task
        )
        self.model.load_state_dict(state["model"])
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model.to(self.device).eval()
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
            tokens = data_utils.collate_tokens(rows, self.dictionary.pad(), left_pad=True)
            lengths = torch.tensor([len(row) for row in rows], device=self.device)
            generator.max_len_b = length_limit(tokens.shape[1], self.max_positions[1])
            found = generator.generate(
                [self.model], {"net_input": {"src_tokens": tokens, "src_lengths": lengths}}
            )
            translations |= {
                n: best["tokens"][:-1].tolist() for n, (best, *_) in zip(batch, found, strict=True)
            }
        return [translations[n] for n in range(len(sources))]


class ValidationGenerator:
    """What --eval-bleu needs of a generator: the tokens of the best translation."""

    def __init__(self, dictionary: Any, beam: int = 5, lenpen: float = 1.0) -> None:
        self.dictionary, self.beam, self.lenpen = dictionary, beam, lenpen

    def generate(
        self, models: list[Any], sample: dict[str, Any], **unused: None
    ) -> list[list[dict[str, Tensor]]]:
        search = BeamSearch(models[0].encoder.stack, models[0].decoder.stack, self.dictionary.eos())
        sources = [
            utils.strip_pad(row, self.dictionary.pad()).tolist()
            for row in sample["net_input"]["src_tokens"].cpu()
        ]
        # If every translation is blank, fairseq logs no BLEU and then fails for want of one.
        found = [
            ids if self.dictionary.string(ids, "sentencepiece") else [self.dictionary.unk()]
            for ids in search(sources, self.beam, self.lenpen)
        ]
        return [[{"tokens": torch.tensor(ids)}] for ids in found]
