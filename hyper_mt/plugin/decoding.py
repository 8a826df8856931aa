"""Any of fairseq's translation models, and its generator, behind the interfaces of ours."""

import argparse
import dataclasses
import re
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from fairseq import data
from fairseq.models import ARCH_MODEL_REGISTRY, FairseqEncoderDecoderModel
from fairseq.search import Sampling
from fairseq.sequence_generator import SequenceGenerator
from torch import Tensor, nn

from hyper_mt.data.dictionary import PAD, SPECIAL_IDS, Dictionary
from hyper_mt.data.pool import chunks
from hyper_mt.decoding.search import Decoding, Hypothesis, length_limit
from hyper_mt.errors import UserError
from hyper_mt.plugin.adapter import HyperModel
from hyper_mt.plugin.model import HyperTransformer
from hyper_mt.runs.checkpoint import Checkpoint, refuse_unknown
from hyper_mt.transformer.model import Transformer

SENTENCES_PER_BATCH = 128


class FairseqModel(nn.Module):
    """Maps (source, previous) to logits, as a `Transformer` does."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @classmethod
    def load(cls, checkpoint: Checkpoint, source: Dictionary, target: Dictionary) -> "FairseqModel":
        saved = checkpoint.group("model")
        arch = str(saved["_name"])
        if arch not in ARCH_MODEL_REGISTRY:
            raise UserError(
                f"{checkpoint.path} holds an unknown --arch {arch}: give its --user-dir"
            )
        kind = ARCH_MODEL_REGISTRY[arch]
        # fairseq's other models may read further files, or fetch some, to be built.
        is_ours = not kind.__module__.startswith("fairseq.") or arch.startswith("transformer")
        if not (is_ours and issubclass(kind, FairseqEncoderDecoderModel)):
            raise UserError(
                f"{checkpoint.path} holds a {arch} model: translate with fairseq-interactive"
            )
        check_model_settings(checkpoint.cfg["model"], checkpoint.path)
        settings = {name: value for name, value in saved.items() if _is_harmless(name, value)}
        task = SimpleNamespace(
            source_dictionary=_as_fairseqs(source), target_dictionary=_as_fairseqs(target)
        )
        model = kind.build_model(argparse.Namespace(**settings), task)
        model.load_state_dict(dict(checkpoint.weights))
        return cls(model)

    def forward(self, source: Tensor, previous: Tensor) -> Tensor:
        lengths = (source != PAD).sum(1)
        return self.model(source, lengths, previous)[0]


def check_model_settings(settings: Any, where: object) -> None:
    """fairseq would drop those that it does not know, and build another model."""
    kind = ARCH_MODEL_REGISTRY.get(settings.get("_name")) if isinstance(settings, Mapping) else None
    if kind is not None and issubclass(kind, HyperModel):
        refuse_unknown(
            settings, {field.name for field in dataclasses.fields(kind.config_class())}, where
        )


class GeneralSearch:
    """fairseq's generator on the modules themselves, on their device."""

    def __init__(self, models: Sequence[Any], source: Dictionary, target: Dictionary) -> None:
        """Each model is a `Transformer` or a `FairseqModel`."""
        words = _as_fairseqs(source), _as_fairseqs(target)
        self.models = [
            HyperTransformer(model, *words).eval()
            if isinstance(model, Transformer)
            else model.model
            for model in models
        ]
        self.device, self.words = next(models[0].parameters()).device, words[1]

    def __call__(
        self,
        sources: Sequence[Sequence[int]],
        decoding: Decoding,
        generator: np.random.Generator | None = None,
    ) -> list[list[Hypothesis]]:
        search = SequenceGenerator(
            self.models,
            self.words,
            beam_size=decoding.beam,
            len_penalty=decoding.lenpen,
            temperature=decoding.temperature or 1,
            search_strategy=Sampling(self.words) if generator else None,
        )
        found: dict[int, list[Hypothesis]] = {}
        order = sorted(range(len(sources)), key=lambda n: len(sources[n]))
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            if generator:
                torch.manual_seed(generator.integers(1 << 62))
            for batch in chunks(order, SENTENCES_PER_BATCH):
                finished = self._generate(search, [sources[n] for n in batch])
                for n, hypotheses in zip(batch, finished, strict=True):
                    found[n] = [*map(_as_ours, hypotheses[: decoding.nbest or 1])]
        return [found[n] for n in range(len(sources))]

    def _generate(self, search: Any, sources: list[Sequence[int]]) -> Any:
        rows = [torch.tensor(ids, device=self.device) for ids in sources]
        tokens = data.data_utils.collate_tokens(rows, PAD, left_pad=True)
        search.max_len_b = length_limit(tokens.shape[1], search.max_len)
        inputs = {"src_tokens": tokens, "src_lengths": (tokens != PAD).sum(1)}
        return search.generate(self.models, {"net_input": inputs})


def _as_ours(hypothesis: dict[str, Tensor]) -> Hypothesis:
    logprob = hypothesis["positional_scores"].sum().item()
    return Hypothesis(hypothesis["tokens"][:-1].tolist(), hypothesis["score"].item(), logprob)


def _is_harmless(name: str, value: Any) -> bool:
    """fairseq passes some strings to `eval`, and opens others as files."""
    if isinstance(value, list | tuple):
        return all(_is_harmless(name, item) for item in value)
    if isinstance(value, str):
        return bool(re.fullmatch(r"[\w.,-]+", value)) and not re.search("path|checkpoint|dir", name)
    return isinstance(value, int | float | None)


def _as_fairseqs(dictionary: Dictionary) -> Any:
    theirs = data.Dictionary()
    for symbol in dictionary.symbols[SPECIAL_IDS:]:
        theirs.add_symbol(symbol, overwrite=True)
    return theirs
