"""The published model's outputs on fixed weights."""

import re

import numpy as np
import pytest
import torch

from hyper_mt import RiemannianAdam
from hyper_mt.transformer.config import TransformerConfig
from hyper_mt.transformer.model import Transformer
from tests.support import FIXTURES, fused_loss, pad_on_left

GOLDEN = {
    name: torch.from_numpy(array) for name, array in np.load(FIXTURES / "transformer.npz").items()
}
PREVIOUS, TARGET = GOLDEN["input/prev"], GOLDEN["input/target"]
RENAMED = {
    "self_attention": "self_attn", "cross_attention": "cross_attn", "feed_forward": "ffn",
    "decoder.output": "output", r"\.weight": ".W", r"\.log_scale": ".s", r"(?<!output)\.bias": ".b",
}  # fmt: skip


def golden(kind, name):
    """The published tensors that make up one of our parameters, whose projections are fused."""
    for ours, theirs in RENAMED.items():
        name = re.sub(ours, theirs, name)
    fused = re.search("(query_)?key_value", name)
    names = [name.replace(fused[0], part) for part in fused[0].split("_")] if fused else [name]
    parts = [GOLDEN[f"{kind}/{part}"] for part in names]
    return parts[0] if name.endswith("temperature") else torch.cat(torch.atleast_1d(parts))


@pytest.fixture
def model():
    config = TransformerConfig(
        encoder_embed_dim=16,
        encoder_ffn_embed_dim=24,
        encoder_attention_heads=2,
        encoder_layers=2,
        decoder_layers=2,
        attention_dropout=0,
        embed_dropout=0,
        max_source_positions=8,
        max_target_positions=8,
    )
    model = Transformer(config, 23, 29).double()
    model.load_state_dict({name: golden("param", name) for name in model.state_dict()})
    published = sum(tensor.numel() for name, tensor in GOLDEN.items() if name.startswith("param/"))
    assert sum(parameter.numel() for parameter in model.parameters()) == published
    return model


@pytest.fixture(params=["right", "left"])
def source(request):
    return GOLDEN["input/src"] if request.param == "right" else pad_on_left(GOLDEN["input/src"])


def stock_nll(model, source):
    logits = model(source, PREVIOUS)
    return torch.nn.functional.cross_entropy(logits.mT, TARGET, ignore_index=1, reduction="sum")


def fused_nll(model, source):
    return fused_loss(model, source, PREVIOUS, TARGET, 0.0)


def assert_close(found, expected, tolerance):
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance)


def test_outputs(model, source):
    encoded, is_token = model.encoder(source), PREVIOUS != 1
    assert_close(encoded.points[source != 1], GOLDEN["out/encoder"][GOLDEN["input/src"] != 1], 1e-9)
    assert_close(model.decoder(PREVIOUS, encoded)[is_token], GOLDEN["out/decoder"][is_token], 1e-9)
    assert_close(model(source, PREVIOUS)[is_token], GOLDEN["out/logits"][is_token], 1e-9)


@pytest.mark.parametrize("nll", [stock_nll, fused_nll])
def test_gradients(model, source, nll):
    loss = nll(model, source)
    loss.backward()
    assert_close(loss, GOLDEN["out/nll"], 1e-9)
    for name, parameter in model.named_parameters():
        assert_close(parameter.grad, golden("grad", name), 1e-9)


def test_three_adam_updates(model, source):
    optimizer = RiemannianAdam(model.parameters(), lr=0.01, betas=(0.9, 0.998))
    for expected in GOLDEN["adam3/loss"]:
        optimizer.zero_grad()
        loss = fused_nll(model, source) / (TARGET != 1).sum()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        assert_close(loss, expected, 1e-7)
    for name, parameter in model.named_parameters():
        assert_close(parameter.detach(), golden("adam3", name), 1e-7)


def test_the_float32_kernels_give_the_same_logits(model, source):
    is_token = PREVIOUS != 1
    assert_close(
        model.float()(source, PREVIOUS)[is_token].double(), GOLDEN["out/logits"][is_token], 1e-4
    )
