"""A folder that translates with onnxruntime and sentencepiece alone."""

import copy
import importlib.util
import json
import logging
import shutil
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hyper_mt.data.dictionary import EOS, PAD, UNK
from hyper_mt.data.subwords import load_sentencepiece
from hyper_mt.decoding.search import length_limit
from hyper_mt.decoding.trained import Trained
from hyper_mt.errors import UserError
from hyper_mt.ops.dispatch import use_kernels
from hyper_mt.runs.provenance import sample_tokens
from hyper_mt.support.files import atomic_folder

# In nats: how far onnxruntime's log-probabilities may lie from torch's.
TOLERANCE = 5e-3
_NAMES: Any = {"input_names": ["source", "previous"], "output_names": ["log_probabilities"]}


def write_onnx_folder(path: Path, trained: Trained, subword_model: Path | None) -> None:
    if not all(map(importlib.util.find_spec, ("onnxruntime", "onnxscript"))):
        raise UserError("exporting needs ONNX's packages: pip install 'hyper_mt[onnx]'")
    if subword_model is None or not trained.source.is_sentencepiece:
        raise UserError(
            "only a run on sentencepiece's subwords exports to ONNX: use `hyper-mt prepare`"
        )
    subwords = load_sentencepiece(subword_model)
    pieces = subwords.id_to_piece(list(range(len(subwords))))
    settings = {
        "languages": trained.run.languages,
        "takes_moses_tokens": trained.run.moses,
        "pad": PAD,
        "eos": EOS,
        "longest_source": trained.max_positions[0],
        "length_limits": [
            length_limit(n, trained.max_positions[1]) for n in range(trained.max_positions[0] + 1)
        ],
        "id_of_piece": [trained.source.ids.get(piece, UNK) for piece in pieces],
        "spellings": [trained.target.spelling(n).hex() for n in range(len(trained.target))],
    }
    with atomic_folder(path) as folder:
        _export(trained, folder / "model.onnx")
        shutil.copyfile(subword_model, folder / "sentencepiece.model")
        shutil.copyfile(Path(__file__).with_name("standalone.py"), folder / "translate.py")
        (folder / "settings.json").write_text(json.dumps(settings))


class _NextWord(nn.Module):
    """(source, previous), padded on the right → the next word's log-probabilities."""

    def __init__(self, trained: Trained) -> None:
        super().__init__()
        self.model, network = trained.model, trained.network
        self.output = (
            network.decoder.output if network else self.model.model.decoder.output_projection
        )

    def forward(self, source: Tensor, previous: Tensor) -> Tensor:
        with self.output.register_forward_pre_hook(lambda _, args: (args[0][:, -1:], *args[1:])):
            return self.model(source, previous)[:, -1].log_softmax(-1)


@torch.no_grad()
def _export(trained: Trained, path: Path) -> None:
    """The result is compared with the model on batches of other shapes."""
    import onnxruntime

    model = _NextWord(trained).eval()
    for library in "torch.onnx", "onnxscript", "onnx_ir":
        logging.getLogger(library).setLevel(logging.ERROR)
    with use_kernels(False), warnings.catch_warnings(action="ignore"):
        try:
            (_write_ours if trained.network else _write_fairseqs)(model, trained, path)
            session = onnxruntime.InferenceSession(path)
            errors = [
                _error(session, model, _batch(trained, rows, lengths))
                for rows, lengths in ((1, (2, 1)), (3, (40, 23)))
            ]
        except Exception as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0][:200]
            raise UserError(f"this model cannot be written as ONNX ({cause})") from error
    if not all(error < TOLERANCE for error in errors):
        raise UserError(
            "as ONNX this model gives other results, perhaps because it decides something in "
            "Python by its input: write that with tensor operations"
        )


def _write_ours(model: nn.Module, trained: Trained, path: Path) -> None:
    free = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    program: Any = torch.onnx.export(
        model, _batch(trained, 2, (7, 5)), dynamic_shapes=[free, free], verbose=False, **_NAMES
    )
    # Each node would name the files that it came from, in more bytes than the weights take.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.save(path, external_data=False)


def _write_fairseqs(model: nn.Module, trained: Trained, path: Path) -> None:
    """It branches on its tokens, which only a trace can follow, and is written for one."""
    model = copy.deepcopy(model)
    for module in model.modules():
        if hasattr(module, "skip_embed_dim_check"):  # so it attends by its own code, not torch's
            vars(module)["skip_embed_dim_check"] = True
    axes = {name: {0: "batch", 1: f"{name}_length"} for name in _NAMES["input_names"]}
    batch = _batch(trained, 2, trained.max_positions)
    torch.onnx.export(model, batch, path, dynamic_axes=axes, dynamo=False, **_NAMES)


def _batch(trained: Trained, rows: int, lengths: tuple[int, int]) -> tuple[Tensor, ...]:
    sides = zip((trained.source, trained.target), lengths, trained.max_positions, strict=True)
    source, previous = (sample_tokens(len(words), min(n, most), rows) for words, n, most in sides)
    source[1:, -1] = PAD
    return source, previous


def _error(session: Any, model: nn.Module, batch: tuple[Tensor, ...]) -> float:
    (found,) = session.run(None, {"source": batch[0].numpy(), "previous": batch[1].numpy()})
    return (torch.from_numpy(found) - model(*batch)).abs().max().item()
