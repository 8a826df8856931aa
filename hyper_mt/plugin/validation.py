"""Our beam search behind the interface of fairseq's generator."""

from typing import Any

import torch
from fairseq import utils
from torch import Tensor

from hyper_mt.decoding.fast_search import BeamSearch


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
