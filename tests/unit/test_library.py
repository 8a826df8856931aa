"""`hyper_mt.nn` in other people's code, and derivatives beyond the first."""

import copy
import pkgutil

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from hyper_mt import RiemannianAdam, RiemannianSAM, nn, use_kernels
from hyper_mt.geometry import lorentz
from hyper_mt.ops.dispatch import recheck_kernels
from hyper_mt.ops.linear import lorentz_linear
from hyper_mt.transformer.config import TransformerConfig
from hyper_mt.transformer.model import Encoder
from tests.support import (
    REWIRED,
    edit,
    fused_loss,
    pad_on_left,
    random_batch,
    relative_error,
    small_model,
)


def test_the_layers_take_plain_batches_and_ignore_padding():
    embed, feed_forward, output = (
        nn.LorentzEmbedding(37, 16),
        nn.FeedForward(16, 20),
        nn.LorentzOutput(5, 16),
    )
    attention, cross = (
        nn.SelfAttention(16, 2, rotary=True, init_gain=20),
        nn.CrossAttention(16, 4, init_gain=20),
    )

    def logits(tokens, mask=None):
        x = attention(embed(tokens, mask), mask)
        x = feed_forward(cross(x, x, mask))
        assert lorentz.drift(x).max() < 1e-4
        return output(x)

    tokens = pad_on_left(random_batch(5, 9))
    together = logits(tokens, tokens != 1)
    for row, found in zip(tokens, together, strict=True):
        torch.testing.assert_close(
            found[row != 1], logits(row[row != 1][None])[0], atol=1e-4, rtol=0
        )


@pytest.mark.parametrize("mask", [torch.ones(2, 4, dtype=torch.bool), torch.zeros(2, 3)])
def test_a_mask_that_does_not_fit_is_refused(mask):
    with pytest.raises(ValueError, match="mask"):
        nn.SelfAttention(8, 2)(lorentz.project(torch.randn(2, 3, 8)), mask)


def test_an_encoder_takes_its_options_from_its_config():
    encoder = Encoder(TransformerConfig(space_only=True, init_gain=10), 20)
    linears = [module for module in encoder.modules() if isinstance(module, nn.LorentzLinear)]
    assert all(linear.space_only and linear.weight.max() > 0.19 for linear in linears)


@pytest.fixture
def problem():
    model, batch = small_model(**REWIRED).eval(), (random_batch(3, 5), random_batch(3, 4))
    return model, batch, {name: torch.randn_like(p) for name, p in model.named_parameters()}


def curvature(model, batch, direction):
    """vᵀHv."""
    loss, weights = fused_loss(model, *batch, batch[1]), list(model.parameters())
    for _ in range(2):
        gradient = torch.autograd.grad(loss, weights, create_graph=True)
        loss = sum((g * v).sum() for g, v in zip(gradient, direction.values(), strict=True))
    return loss.item()


def test_second_derivatives_through_the_kernels(kernel_device, problem):
    model, batch, direction = problem
    with use_kernels(False):
        expected = curvature(copy.deepcopy(model).double(), batch, direction)
    direction = {name: v.to(kernel_device) for name, v in direction.items()}
    found = curvature(model.to(kernel_device), [x.to(kernel_device) for x in batch], direction)
    assert found == pytest.approx(expected, rel=1e-3)


def test_torch_func_forward_mode_and_export(problem):
    model, batch, direction = problem
    weights = {name: p.detach() for name, p in model.named_parameters()}

    def loss(weights, *batch):
        return torch.func.functional_call(model, weights, batch).log_softmax(-1)[..., 5].sum()

    gradient = torch.autograd.grad(
        loss(dict(model.named_parameters()), *batch), list(model.parameters())
    )
    slope = sum((g * v).sum() for g, v in zip(gradient, direction.values(), strict=True)).item()
    each = torch.func.vmap(torch.func.grad(loss), (None, 0, 0))(
        weights, *(x[:, None] for x in batch)
    )
    flat = [
        torch.cat([g.flatten() for g in parts])
        for parts in ([g.sum(0) for g in each.values()], gradient)
    ]
    assert relative_error(*flat) < 1e-4
    assert torch.func.jvp(lambda w: loss(w, *batch), (weights,), (direction,))[
        1
    ].item() == pytest.approx(slope, rel=1e-3)
    with forward_ad.dual_level():
        duals = {name: forward_ad.make_dual(weights[name], v) for name, v in direction.items()}
        assert forward_ad.unpack_dual(loss(duals, *batch)).tangent.item() == pytest.approx(
            slope, rel=1e-3
        )
    assert relative_error(torch.export.export(model, batch).module()(*batch), model(*batch)) < 1e-5


def test_a_vectorised_jacobian():
    layer, x = nn.LorentzLinear(4, 6), torch.randn(3, 4)
    fast, plain = (torch.autograd.functional.jacobian(layer, x, vectorize=v) for v in (True, False))
    assert relative_error(fast, plain) < 1e-5


@pytest.mark.parametrize(
    "mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")]
)
def test_the_probe_ignores_the_callers_modes_and_random_numbers(mode):
    layer, x = nn.LorentzLinear(4, 6), torch.randn(3, 4, requires_grad=True)
    state = torch.get_rng_state()
    with mode():
        assert lorentz_linear.kernel_for(x) is not None
    assert torch.equal(state, torch.get_rng_state())
    recheck_kernels()
    checkpoint(layer, x, use_reentrant=False).sum().backward()
    assert lorentz_linear.kernel_for(x) is not None


@pytest.mark.parametrize(
    ("name", "old", "new", "dropped"),
    [
        ("lift.lift", "/ _norm(space)", "/ (_norm(space) + 1e-6)", "linear.lorentz_linear"),
        ("dropout.drop", "x * dropout.boost", "x", "linear.lorentz_linear"),
        (
            "attention.lorentz_score",
            "scale * flip_time(query) @ key.mT",
            "(scale * flip_time(query) @ key.mT).clamp_min(-50)",
            "attention.attend",
        ),
        (
            "attention.lorentz_score",
            "@ key.mT",
            "@ key.mT - 1e9 * (torch.arange(key.shape[-2]) > 256)",
            "attention.attend",
        ),
        ("attention.lorentz_score", "key.mT", "key.detach().mT", "attention.attend"),
        ("loss.smoothed_loss", "[-1] - 1)", "[-1])", "loss.linear_cross_entropy"),
    ],
)
def test_a_slight_edit_drops_that_kernel_alone(monkeypatch, name, old, new, dropped):
    def find(name):
        return pkgutil.resolve_name(f"hyper_mt.ops.{name}")

    edit(monkeypatch, find(name), old, new)
    recheck_kernels()
    names = "linear.lorentz_linear", "attention.attend", "loss.linear_cross_entropy", "moves.climb"
    assert [name for name in names if find(name).kernel_for(torch.ones(1)) is None] == [dropped]


def test_the_optimizers_follow_an_edit_of_the_geometry(monkeypatch):
    edit(
        monkeypatch,
        lorentz.expmap,
        "travelled.cosh() * x + travelled.sinh() / length * tangent",
        "x + tangent",
    )
    points = nn.LorentzOutput(9, 4).points
    points.grad = torch.randn_like(points)
    expected = lorentz.project(points + lorentz.riemannian_gradient(points, points.grad))
    with RiemannianSAM(RiemannianAdam([points]), rho=1).ascended():
        torch.testing.assert_close(points.data, expected)
