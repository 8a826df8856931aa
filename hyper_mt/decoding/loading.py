"""The model that a checkpoint holds, rebuilt without running any code that it names."""

import dataclasses
import textwrap

from torch import Tensor, nn

from hyper_mt.data.dictionary import PAD, Dictionary
from hyper_mt.errors import UserError
from hyper_mt.runs.checkpoint import Checkpoint, refuse_unknown
from hyper_mt.runs.weights import as_in_network, as_stored
from hyper_mt.transformer.config import TransformerConfig
from hyper_mt.transformer.model import Transformer

# The plugin's settings that only training reads.
_FOR_TRAINING = {"precision", "no_cuda_graphs"}


def load_model(
    checkpoint: Checkpoint, source: Dictionary, target: Dictionary, through_fairseq: bool
) -> nn.Module:
    """A `Transformer` or a `FairseqModel`: either maps (source, previous) to logits."""
    checkpoint.check_sizes()
    try:
        # Only other models need fairseq, which takes a second to import.
        if through_fairseq or checkpoint.group("model")["_name"] != "hyper_transformer":
            from hyper_mt.plugin.decoding import FairseqModel

            return FairseqModel.load(checkpoint, source, target).eval()
        return _transformer(checkpoint, len(source), len(target)).eval()
    except (KeyError, TypeError, AttributeError, RuntimeError) as error:
        cause = textwrap.shorten(str(error), 200)
        raise UserError(
            f"{checkpoint.path} does not fit this run's vocabulary and this code's model "
            f"({cause}): use one of the run's own, with the code that trained it"
        ) from error


def stored_weights(model: nn.Module) -> dict[str, Tensor]:
    """Its parameters themselves, under their names in a checkpoint."""
    if isinstance(model, Transformer):
        return {as_stored(name): w for name, w in model.state_dict(keep_vars=True).items()}
    return model.get_submodule("model").state_dict(keep_vars=True)


def _transformer(checkpoint: Checkpoint, source_size: int, target_size: int) -> Transformer:
    settings = checkpoint.group("model")
    known = {field.name for field in dataclasses.fields(TransformerConfig)} | _FOR_TRAINING
    refuse_unknown(settings, known, checkpoint.path)
    model = Transformer(TransformerConfig.from_settings(settings), source_size, target_size, PAD)
    model.load_state_dict(
        {as_in_network(name) or name: w for name, w in checkpoint.weights.items()}
    )
    return model
