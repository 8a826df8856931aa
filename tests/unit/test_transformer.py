import copy
import sys

import pytest
import torch

from hyper_mt.decoding.fast_search import BeamSearch
from hyper_mt.decoding.search import Decoding
from hyper_mt.errors import UserError
from hyper_mt.ops.cpu.lanes import HAS_BF16
from hyper_mt.transformer.config import TransformerConfig
from hyper_mt.transformer.model import Transformer
from tests.support import (
    REWIRED,
    SWITCHES,
    fused_loss,
    pad_on_left,
    random_batch,
    relative_error,
    run,
    small_model,
)

NO_DROPOUT = {"attention_dropout": 0, "embed_dropout": 0}


def gradient(model, source, target, in_bf16=False):
    model.zero_grad()
    device = model.decoder.output.bias.device
    source, target = source.to(device), target.to(device)
    with torch.autocast(device.type, torch.bfloat16, enabled=in_bf16):
        loss = fused_loss(model, source, target, target)
    loss.backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()]).cpu()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-4)])
@pytest.mark.parametrize("settings", [{"decoder_embed_dim": 18}, REWIRED])
def test_incremental_decoding_equals_the_full_pass(device, dtype, tolerance, settings):
    model = small_model(decoder_attention_heads=3, **settings).to(device, dtype).eval()
    source, target = (
        pad_on_left(random_batch(4, 9)).to(device),
        torch.randint(2, 37, (4, 7), device=device),
    )
    encoded, cache = model.encoder(source), {}
    steps = [model.decoder(target[:, : n + 1], encoded, cache) for n in range(7)]
    torch.testing.assert_close(
        torch.cat(steps, 1), model.decoder(target, encoded), atol=tolerance, rtol=0
    )


@pytest.mark.parametrize("settings", [{}, REWIRED])
def test_float32_gradients_match_float64(kernel_device, settings):
    model, batch = (
        small_model(**NO_DROPOUT, **settings),
        (pad_on_left(random_batch(9, 21)), random_batch(9, 18)),
    )
    expected = gradient(copy.deepcopy(model).double(), *batch)
    assert relative_error(gradient(model.to(kernel_device), *batch), expected) < 1e-4


def test_bf16_gradients_are_close_to_float64(device):
    model, batch = (
        small_model(**NO_DROPOUT, **REWIRED),
        (random_batch(19, 11), random_batch(19, 13)),
    )
    expected = gradient(copy.deepcopy(model).double(), *batch)
    found = gradient(model.to(device), *batch, in_bf16=True)
    assert (1e-4 if HAS_BF16 or device == "cuda" else 0) < relative_error(found, expected) < 0.05


def test_initialisation():
    model = Transformer(TransformerConfig(), 50, 60)
    layer = model.decoder.layers[0]
    for linear, time_columns in (
        (layer.self_attention.query_key_value, [0, 16, 32, 48]),
        (layer.cross_attention.merge, [0, 16, 32, 48]),
        (layer.feed_forward.down, [0]),
    ):
        assert (linear.weight == 0).all(0).nonzero().flatten().tolist() == time_columns
        assert 0.019 < linear.weight.abs().max() <= 0.02
    assert layer.self_attention.temperature == 8
    assert torch.equal(model.decoder.output.points, model.decoder.embed.points)
    assert model.decoder.output.points.data_ptr() != model.decoder.embed.points.data_ptr()


def test_a_shared_table_is_one_parameter():
    model = small_model(share_all_embeddings=True)
    assert [name for name, _ in model.named_parameters() if "points" in name] == [
        "encoder.embed.points"
    ]
    with pytest.raises(UserError, match="one vocabulary"):
        Transformer(TransformerConfig(share_all_embeddings=True), 10, 11)


@pytest.mark.parametrize("switch", SWITCHES)
def test_the_search_kernel_follows_each_switch(switch):
    model = small_model(init_gain=10, **{switch: True}).eval()
    model.decoder.output.bias.data[1:3] = -1e4  # never padding, never the end
    sources = [[5, 9, 30, 12, 7, 2], [8, 2]]
    translations = [
        best.ids for (best,) in BeamSearch([model], (1024, 1024), "cpu")(sources, Decoding(1, 1))
    ]
    for source, found in zip(sources, translations, strict=True):
        logits = model(torch.tensor([source]), torch.tensor([[2, *found[:-1]]]))[0]
        assert len(found) == 200
        assert (logits.amax(1) - logits[range(200), found]).max() < 1e-3


@pytest.mark.parametrize(
    "settings",
    [
        {"encoder_attention_heads": 5},
        {"decoder_attention_heads": 64},
        {"dropout": 1},
        {"max_radius": 20},
        {"init_gain": 0},
        {"rotary_positions": True, "encoder_embed_dim": 60},
        {"share_all_embeddings": True, "decoder_embed_dim": 32},
    ],
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(UserError):
        Transformer(TransformerConfig(**settings), 10, 10)


@pytest.mark.parametrize("source", [[], [37], [-1], [2] * 1025])
def test_the_search_kernel_is_never_handed_a_bad_index(source):
    model = small_model().eval()
    with pytest.raises(ValueError, match="source"):
        BeamSearch([model], (1024, 1024), "cpu")([source], Decoding(2, 1.0))


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("from hyper_mt import *; import hyper_mt.kg.training", "fairseq"),
        ("import hyper_mt.cli, hyper_mt.evaluation.bleu, hyper_mt.data.text", "torch"),
    ],
)
def test_light_imports(code, unwanted):
    assert (
        run(sys.executable, "-c", f"{code}; import sys; print({unwanted!r} in sys.modules)").stdout
        == "False\n"
    )


@pytest.mark.parametrize("threads", [1, 2])
def test_bf16_products_on_a_cpu_round_only_where_it_has_them(threads):
    """Odd sizes, and more than one block of each."""
    torch.set_num_threads(threads)
    sizes = {"encoder_embed_dim": 18, "encoder_ffn_embed_dim": 135, "encoder_layers": 1}
    model = small_model(131, **NO_DROPOUT, **sizes, space_only=True, max_radius=1.5)
    batch = random_batch(15, 21, 131), random_batch(15, 18, 131)
    error = relative_error(gradient(model, *batch, in_bf16=True), gradient(model, *batch))
    assert 1e-4 < error < 0.05 if HAS_BF16 else error == 0
