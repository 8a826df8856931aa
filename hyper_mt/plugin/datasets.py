"""Reading sentences out of fairseq's binary files."""

import functools
import math
import os
import weakref
from typing import Any

import fairseq.data
import numpy as np
import torch
from fairseq.data.indexed_dataset import MMapIndexedDataset, data_file_path
from torch import Tensor

from hyper_mt.data.folder import DataFolder


class _Unmapped(MMapIndexedDataset):
    """Through fairseq's map, one batch's scattered reads make the whole corpus resident."""

    @functools.cached_property
    def _descriptor(self) -> int:
        descriptor = os.open(data_file_path(self._path), os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    def __getitem__(self, index: int) -> Tensor:
        (offset, size), dtype = self._index[index], np.dtype(self._index.dtype)
        ids = os.pread(self._descriptor, size * dtype.itemsize, offset)
        return torch.from_numpy(np.frombuffer(ids, dtype, size).astype(np.int64))


def read_without_mapping(dataset: Any) -> None:
    """Change the binary datasets that this one is made of."""
    if type(dataset) is MMapIndexedDataset:
        dataset.__class__ = _Unmapped
    parts = [vars(dataset).get(name) for name in ("src", "tgt", "dataset")]
    for part in *parts, *vars(dataset).get("datasets", ()):
        if isinstance(part, torch.utils.data.Dataset):
            read_without_mapping(part)


def read_ids(data: DataFolder, split: str, language: str, most: float = math.inf) -> list[Tensor]:
    """The split's sentences with their EOS, or at most that many, spread evenly."""
    path = data.binary(split, language)
    dictionary = fairseq.data.Dictionary.load(str(data.dictionary_path(language)))
    dataset = fairseq.data.data_utils.load_indexed_dataset(str(path), dictionary)
    if dataset is None:
        raise data.lacks(f"{path.name}.bin")
    read_without_mapping(dataset)
    return [dataset[n] for n in range(0, len(dataset), max(math.ceil(len(dataset) / most), 1))]
