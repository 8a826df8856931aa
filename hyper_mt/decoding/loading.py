"""The model that a checkpoint holds, rebuilt without running any code from it."""

from pathlib import Path
from typing import Any

from torch import nn

from hyper_mt.data.subwords import PAD
from hyper_mt.errors import UserError
from hyper_mt.runs.checkpoint import load_checkpoint, settings_of
from hyper_mt.runs.run import Run
from hyper_mt.transformer.config import TransformerConfig
from hyper_mt.transformer.model import Transformer


def load_model(run: Run, checkpoint: Path) -> nn.Module:
    """A `Transformer` or a `StockTransformer`: either maps (source, previous) to logits."""
    state = load_checkpoint(checkpoint)
    try:
        return _build(run, settings_of(state["cfg"]["model"]), state["model"]).eval()
    except (KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise UserError(
            f"{checkpoint} does not fit this run's vocabulary and settings: use one of its own"
        ) from error


def _build(run: Run, settings: dict[str, Any], weights: dict[str, Any]) -> nn.Module:
    if settings["_name"] != "hyper_transformer":
        # Only this needs fairseq, which takes a second to import.
        from hyper_mt.plugin.stock import StockTransformer

        return StockTransformer(run, settings, weights)
    vocab_size = len(run.subwords())
    model = Transformer(TransformerConfig.from_settings(settings), vocab_size, vocab_size, PAD)
    model.load_state_dict({name.replace(".stack.", "."): w for name, w in weights.items()})
    return model
