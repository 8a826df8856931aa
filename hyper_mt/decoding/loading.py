"""The model that a checkpoint holds, rebuilt without running any code from it."""

from torch import nn

from hyper_mt.data.dictionary import PAD, Dictionary
from hyper_mt.errors import UserError
from hyper_mt.runs.checkpoint import Checkpoint
from hyper_mt.transformer.config import TransformerConfig
from hyper_mt.transformer.model import Transformer


def load_model(checkpoint: Checkpoint, source: Dictionary, target: Dictionary) -> nn.Module:
    """A `Transformer` or a `StockTransformer`: either maps (source, previous) to logits."""
    checkpoint.check_sizes()
    try:
        return _build(checkpoint, source, target).eval()
    except (KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise UserError(
            f"{checkpoint.path} does not fit this run's vocabulary and settings: use one of its own"
        ) from error


def _build(checkpoint: Checkpoint, source: Dictionary, target: Dictionary) -> nn.Module:
    settings = checkpoint.group("model")
    if settings["_name"] != "hyper_transformer":
        # Only this needs fairseq, which takes a second to import.
        from hyper_mt.plugin.stock import StockTransformer

        return StockTransformer(checkpoint, source, target)
    model = Transformer(TransformerConfig.from_settings(settings), len(source), len(target), PAD)
    model.load_state_dict(
        {name.replace(".stack.", "."): w for name, w in checkpoint.weights.items()}
    )
    return model
