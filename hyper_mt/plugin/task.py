"""What a run that uses the plugin adds to its task, whichever task that is."""

import functools
import json
import logging
import textwrap
from typing import Any

import numpy as np
from fairseq import utils
from fairseq.data import LanguagePairDataset
from fairseq.tasks import FairseqTask
from fairseq.tasks.translation import TranslationTask
from sacrebleu.metrics import BLEU

from hyper_mt.data.dictionary import Dictionary
from hyper_mt.decoding.fast_search import BeamSearch, fast_search
from hyper_mt.decoding.search import Decoding
from hyper_mt.evaluation.tokenizers import choose_tokenizer
from hyper_mt.ops.dispatch import KERNELS_ON
from hyper_mt.plugin.criterion import unwrapped
from hyper_mt.plugin.datasets import read_without_mapping
from hyper_mt.plugin.decoding import FairseqModel
from hyper_mt.plugin.model import HyperTransformer
from hyper_mt.plugin.trainer import passes
from hyper_mt.plugin.trainer.batches import Sample

logger = logging.getLogger(__name__)

# An untrained model repeats itself up to the length limit, so a sample is cut short.
SAMPLES, SAMPLE_WIDTH = 2, 200


@functools.cache
def extended(cls: type, addition: type) -> type:
    """`cls` with `addition` between it and fairseq's class, so that its own methods still win."""
    bases = (addition,) if issubclass(addition, cls) else (cls, addition)
    return cls if issubclass(cls, addition) else type(cls.__name__, bases, {})


def adopt(task: Any) -> None:
    """The command names no task of ours, so the one that it does name becomes one."""
    addition = PluginTranslationTask if isinstance(task, TranslationTask) else PluginTask
    task.__class__ = extended(task.__class__, addition)


class PluginTask(FairseqTask):
    def train_step(self, *args: Any, **kwargs: Any) -> Any:
        return passes.run_batch(FairseqTask.train_step, self, *args, **kwargs)

    def get_batch_iterator(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """A run groups its batches once, by seed + epoch, so a resumed run would regroup them."""
        if dataset not in self.dataset_to_epoch_iter:
            read_without_mapping(dataset)
            dataset.batch_by_size = functools.partial(_with_last_batch, dataset)
        epoch = kwargs.get("epoch", 1)
        regroups = kwargs.get("disable_iterator_cache") or kwargs.get("update_epoch_batch_itr")
        if (
            regroups
            or dataset in self.dataset_to_epoch_iter
            or not self.can_reuse_epoch_itr(dataset)
        ):
            return super().get_batch_iterator(dataset, *args, **kwargs)
        iterator = super().get_batch_iterator(dataset, *args, **{**kwargs, "epoch": 1})
        iterator.epoch = max(epoch, 1)
        return iterator


class PluginTranslationTask(TranslationTask, PluginTask):
    _snapshot: tuple[Any, BeamSearch | None] | None = None

    def _inference_with_bleu(self, generator: Any, sample: Sample, model: Any) -> Any:
        """With fairseq's generator and spelling, --eval-bleu can outlast the training itself."""
        found = self._search(generator, sample, model)
        expected = (
            utils.strip_pad(row, self.tgt_dict.pad()).tolist() for row in sample["target"].cpu()
        )
        # If every translation is blank, fairseq logs no BLEU and then fails for want of one.
        translations = [self._spell(ids, "UNKNOWNINHYP") or "BLANK" for ids in found]
        references = [self._spell(ids, "UNKNOWNINREF") for ids in expected]
        if self.cfg.eval_bleu_print_samples:
            logger.info(
                "example hypothesis: %s\nexample reference: %s", translations[0], references[0]
            )
        return self._metric.corpus_score(translations, [references])

    def log_samples(self, model: Any, subset: str) -> None:
        """The same two sentences at each validation, of a middling length."""
        dataset = self.dataset(subset)
        if not (self.cfg.eval_bleu and isinstance(dataset, LanguagePairDataset)):
            return
        order, _ = dataset.filter_indices_by_size(
            dataset.src_sizes.argsort(kind="stable"), model.max_positions()
        )
        sample = dataset.collater([dataset[n] for n in order[len(order) // 3 :][:SAMPLES]])
        if not sample:
            return
        is_on_gpu, was_training = next(model.parameters()).is_cuda, model.training
        found = self._search(
            self.sequence_generator,
            utils.move_to_cuda(sample) if is_on_gpu else sample,
            model.eval(),
        )
        model.train(was_training)
        words = Dictionary(self.src_dict.symbols, self.src_dict.count)
        for source, ids in zip(sample["net_input"]["src_tokens"].tolist(), found, strict=True):
            spelt = textwrap.shorten(self._dictionary.spell(ids), SAMPLE_WIDTH)
            logging.getLogger("sample").info("%s → %s", words.spell(source), spelt)

    def _search(self, generator: Any, sample: Sample, model: Any) -> list[list[int]]:
        options, pad = json.loads(self.cfg.eval_bleu_args), self.src_dict.pad()
        model = unwrapped(model)
        is_plain = isinstance(model, HyperTransformer) and options.keys() <= {"beam", "lenpen"}
        if is_plain and KERNELS_ON.get() and (search := self._fast_search(model)):
            sources = [
                utils.strip_pad(row, pad).tolist()
                for row in sample["net_input"]["src_tokens"].cpu()
            ]
            decoding = Decoding(options.get("beam", 5), options.get("lenpen", 1.0))
            return [best.ids for (best,) in search(sources, decoding)]
        found = self.inference_step(generator, [model], sample, prefix_tokens=None)
        return [best["tokens"].tolist() for best, *_ in found]

    def _fast_search(self, model: Any) -> BeamSearch | None:
        """A snapshot serves until the weights change. A model with none is not asked again."""
        versions = [(id(weight), weight._version) for weight in model.parameters()]
        if self._snapshot is None or (self._snapshot[1] and self._snapshot[0] != versions):
            device = next(model.parameters()).device
            self._snapshot = (
                versions,
                fast_search([FairseqModel(model)], model.max_positions(), device),
            )
        return self._snapshot[1]

    def _spell(self, ids: list[int], unknown: str) -> str:
        """Recipes name sentencepiece, but the dictionary knows which subwords it holds."""
        dictionary = self._dictionary
        if self.cfg.eval_bleu_remove_bpe in ("sentencepiece", "@@ ", "subword_nmt"):
            text = dictionary.spell(ids, unknown)
        else:
            text = self.tgt_dict.string(ids, self.cfg.eval_bleu_remove_bpe, unk_string=unknown)
        return self.tokenizer.decode(text) if self.tokenizer else text

    @functools.cached_property
    def _dictionary(self) -> Dictionary:
        return Dictionary(self.tgt_dict.symbols, self.tgt_dict.count)

    @functools.cached_property
    def _metric(self) -> BLEU:
        usual, targets = (
            "none" if self.cfg.eval_tokenized_bleu else "13a",
            self._sample_of_targets(),
        )
        return BLEU(force=True, tokenize=choose_tokenizer(usual, self.cfg.target_lang, targets))

    def _sample_of_targets(self) -> list[str]:
        """The same on every worker."""
        dataset = next(iter(self.datasets.values()))
        return [
            self._spell(dataset[n]["target"].tolist(), "") for n in range(min(len(dataset), 100))
        ]


def _with_last_batch(dataset: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
    """fairseq drops a last batch that is no multiple of 8: a test set's longest sentences too."""
    batches = type(dataset).batch_by_size(dataset, indices, *args, **kwargs)
    if not isinstance(indices, np.ndarray):
        return batches
    dropped = indices[sum(map(len, batches)) :]
    return [*batches, dropped] if len(dropped) else batches
