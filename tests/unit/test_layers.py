"""The layers' definitions, and the kernels against them in float64."""

import copy

import pytest
import torch

from hyper_mt import use_kernels
from hyper_mt.geometry import lorentz
from hyper_mt.nn.linear import LorentzLinear
from hyper_mt.ops import backends
from hyper_mt.ops.attention import attend
from hyper_mt.ops.dropout import draw_dropout, drop
from hyper_mt.ops.layout import PackedBatch
from hyper_mt.ops.lift import lift
from hyper_mt.ops.lookup import look_up
from hyper_mt.ops.loss import linear_cross_entropy
from hyper_mt.ops.rotary import rotate, rotation_at
from tests.support import random_batch, relative_error, small_model


def assert_same_values_and_gradients(device, fast, plain, *inputs, tolerance=2e-5):
    """`fast` on float32 against `plain` on float64 without kernels, from the same random state."""
    results = []
    for function, dtype in (fast, torch.float32), (plain, torch.float64):
        leaves = [x.detach().to(device, dtype).requires_grad_() for x in inputs]
        torch.manual_seed(1)
        with use_kernels(dtype == torch.float32):
            output = function(*leaves)
        weights = torch.randn(output.shape).to(output)
        results.append([output, *torch.autograd.grad(output, leaves, weights)])
    for found, expected in zip(*results, strict=True):
        assert relative_error(found, expected) < tolerance


def test_lift_has_two_derivatives():
    z, scale = torch.randn(3, 2, 5).double(), torch.rand(2, 1).double() + 1
    assert torch.autograd.gradgradcheck(lift, (z.requires_grad_(), scale.requires_grad_()))


@pytest.mark.parametrize("size", [0, 1e-40, 1e-20, 1e-14, 1, 1e19, 1e37])
@pytest.mark.parametrize("by_kernel", [False, True])
def test_lift_is_finite_and_on_the_manifold_for_any_input(kernel_device, size, by_kernel):
    layer = LorentzLinear(6, 6, 0)
    layer.weight.data = torch.eye(6)
    layer.to(kernel_device)
    z = (size * torch.randn(50, 6, device=kernel_device)).requires_grad_()
    y = layer(z) if by_kernel else lift(z, layer.log_scale.exp())
    y.sum().backward()
    assert z.grad.isfinite().all()
    assert (lorentz.inner(y, y) + 1).abs().max() < 1e-4
    assert y[:, 0].min() >= 1.1


def test_dropout_has_the_rate_and_no_pattern():
    def dropout(x, rate):
        return drop(x, draw_dropout(x, rate))

    output = dropout(torch.ones(4000, 256), 0.3)
    dropped = (output == 0).double()
    assert output.mean().item() == pytest.approx(1, abs=0.003)
    assert dropped.mean().item() == pytest.approx(0.3, abs=0.002)
    # Five standard deviations, and some more for the largest of many.
    assert (dropped.mean(0) - 0.3).abs().max() < 0.036
    assert (dropped.mean(1) - 0.3).abs().max() < 0.15
    assert (torch.corrcoef(dropped.T) - torch.eye(256)).abs().max() < 0.09
    assert not torch.equal(output, dropout(torch.ones(4000, 256), 0.3))


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs", "rate", "options"),
    [
        (1, 2, 2, 0.0, {}),
        (131, 64, 64, 0.1, {"maps": 3, "heads": 4}),
        (70, 24, 21, 0.0, {"maps": 2, "heads": 3, "bias": False}),
        (200, 257, 65, 0.4, {"space_only": True}),
        (5, 19, 300, 0.0, {}),
    ],
)
def test_linear_kernel(kernel_device, rows, inputs, outputs, rate, options):
    layer = LorentzLinear(inputs, outputs, rate, **options).to(kernel_device)
    names, parameters = zip(*layer.named_parameters(), strict=True)

    def apply(x, residual, *values):
        return torch.func.functional_call(
            layer, dict(zip(names, values, strict=True)), (x, residual)
        )

    values = [p + 0.1 * torch.randn_like(p) for p in parameters]
    x, residual = torch.randn(rows, inputs), torch.randn(rows, len(layer.weight))
    assert_same_values_and_gradients(kernel_device, apply, apply, x, residual, *values)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_space_only_layer_ignores_every_time_coordinate(dtype):
    layer = LorentzLinear(8, 8, 0, time_stride=4, space_only=True).to(dtype)
    layer.weight.data.normal_()
    x, residual = torch.randn(2, 5, 8, dtype=dtype, requires_grad=True)
    gradients = torch.autograd.grad(layer(x, residual).square().sum(), (x, residual))
    assert [(g == 0).all(0).nonzero().flatten().tolist() for g in gradients] == [[0, 4], [0]]


def test_rotary_positions_are_isometries_that_see_only_the_offset():
    points = lift(torch.randn(3, 2, 8).double(), torch.tensor(5.0).double())
    positions = torch.tensor([3, 10, 40, 47])
    turned = rotate(points.flatten().expand(4, -1), rotation_at(positions, 8, torch.float64))
    query, key, value = turned.unflatten(1, points.shape).unbind(1)
    assert lorentz.drift(query).max() < 1e-12
    assert torch.equal(value, points[2].expand_as(value))
    near, shifted, far = (lorentz.inner(query[i], key[j]) for i, j in ((0, 1), (2, 3), (0, 3)))
    torch.testing.assert_close(near, shifted)
    assert (near - far).abs().min() > 1e-2


@pytest.mark.parametrize(("rows", "heads", "head_dim"), [(1, 1, 4), (50, 3, 6), (33, 4, 16)])
def test_rotary_kernel(kernel_device, rows, heads, head_dim):
    def turn(x):
        return rotate(x, rotation_at(torch.arange(rows, device=x.device) + 1, head_dim, x.dtype))

    assert_same_values_and_gradients(
        kernel_device, turn, turn, torch.randn(rows, 3 * heads * head_dim)
    )


@pytest.mark.parametrize(("heads", "head_dim"), [(1, 2), (4, 16), (19, 21)])
def test_attention_kernel_in_a_step_of_decoding(heads, head_dim, monkeypatch):
    query = lift(torch.randn(7, 1, heads, head_dim), 3.0)
    key_value = lift(torch.randn(7, 40, 2, heads, head_dim), 3.0)
    is_query, is_key = torch.arange(7)[:, None] != 2, torch.rand(7, 40) < 0.7
    is_key[4] = False
    rest = torch.tensor(0.3), is_query, is_key, True
    expected = attend.definition(query.double(), key_value.double(), *rest)
    assert attend.kernel_for(query)
    monkeypatch.delattr(attend, "definition")
    with torch.no_grad():
        assert relative_error(attend(query, key_value, *rest), expected) < 1e-5


@pytest.mark.parametrize(("length", "head_dim"), [(2, 2), (37, 16), (20, 8), (70, 21)])
@pytest.mark.parametrize("kind", ["self", "causal", "cross"])
def test_attention_kernel(kernel_device, length, head_dim, kind):
    is_query = random_batch(7, length) != 1
    is_key = random_batch(7, length + 3) != 1 if kind == "cross" else is_query
    is_query, is_key = is_query.to(kernel_device), is_key.to(kernel_device)
    query, key_value = (
        torch.randn(*is_query.shape, 3, head_dim),
        torch.randn(*is_key.shape, 2, 3, head_dim),
    )

    def on_batch(query, key_value, scale):
        query, key_value = (lift(z, 3.0) for z in (query, key_value))
        return attend(query, key_value, scale, is_query, is_key, kind == "causal")

    def on_rows(query, key_value, scale):
        queries, keys = PackedBatch(is_query), PackedBatch(is_key)
        query, key_value = (lift(z, 3.0) for z in (queries.pack(query), keys.pack(key_value)))
        return queries.unpack(attend(query, key_value, scale, queries, keys, kind == "causal"))

    assert_same_values_and_gradients(
        kernel_device,
        *((on_rows, on_batch) if length % 2 else (on_batch, on_rows)),
        query,
        key_value,
        torch.tensor(0.3),
        tolerance=1e-4,
    )


@pytest.mark.parametrize(
    ("rows", "dim", "words"), [(1, 2, 5), (150, 64, 1000), (67, 70, 131), (5000, 8, 1000)]
)
@pytest.mark.parametrize("padded", [False, True])
def test_fused_loss_equals_fairseqs(kernel_device, rows, dim, words, padded):
    from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss

    device = kernel_device
    target = torch.randint(2, words, (rows,), device=device)
    if padded:
        target[1::3] = 1

    def stock(x, weight, bias):
        return torch.stack(
            label_smoothed_nll_loss((x @ weight.T + bias).log_softmax(-1), target, 0.1, 1)
        )

    def fused(x, weight, bias):
        return linear_cross_entropy(x, weight, bias, target, 1, 0.1)

    inputs = [torch.randn(shape, device=device) for shape in ((rows, dim), (words, dim), (words,))]
    assert_same_values_and_gradients(device, fused, stock, *inputs)
    with torch.no_grad():
        torch.testing.assert_close(fused(*inputs), stock(*inputs), rtol=1e-5, atol=1e-5)
        doubles = [x.double() for x in inputs]  # which the portable kernel takes
        torch.testing.assert_close(fused(*doubles), stock(*doubles))


@pytest.mark.parametrize("shape", [(7,), (7, 32), (7, 3, 3)])
def test_a_much_repeated_rows_gradient_is_right_and_never_varies(device, shape):
    table = torch.randn(shape, device=device, requires_grad=True)
    index = torch.randint(7, (100, 200), device=device)
    weights = torch.randn(*index.shape, *shape[1:], device=device)
    first, *others = (
        torch.autograd.grad(look_up(table, index), table, weights)[0] for _ in range(5)
    )
    expected = torch.stack([weights[index == row].double().sum(0) for row in range(7)])
    assert torch.equal(look_up(table, index), table[index])
    assert relative_error(first, expected) < 2e-5
    assert all(torch.equal(first, other) for other in others)
    assert not torch.are_deterministic_algorithms_enabled()


def test_the_linear_kernel_is_never_handed_a_wrong_shape():
    for x, residual in (torch.ones(3, 5), None), (torch.ones(3, 4), torch.ones(2, 4)):
        with pytest.raises(RuntimeError, match=r"shapes|size"):
            LorentzLinear(4, 4, 0)(x, residual)


def test_a_copy_of_a_layer_keeps_its_manifold():
    assert (
        copy.deepcopy(small_model(max_radius=3)).double().decoder.output.points.manifold.max_radius
        == 3
    )


@pytest.mark.parametrize(
    ("capability", "compiler", "cause"), [((7, 5), "sh", "Ampere"), ((9, 0), "none-such", "gcc")]
)
def test_a_gpu_that_cannot_run_the_kernels_is_reported_once(
    monkeypatch, caplog, capability, compiler, cause
):
    pytest.importorskip("triton")
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    absent = object()
    assert [backends._runs_triton(absent) for _ in range(2)] == [False, False]
    assert [cause in record.message for record in caplog.records] == [True]


def test_missing_python_headers_are_named(monkeypatch, caplog, tmp_path):
    pytest.importorskip("triton")
    monkeypatch.setenv("CC", "sh")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    monkeypatch.setattr("sysconfig.get_path", lambda _: tmp_path)
    assert not backends._runs_triton(object())
    assert "python3-dev" in caplog.text


def test_the_loss_kernel_takes_shorter_steps_where_longer_ones_would_spill():
    normalizer = pytest.importorskip("hyper_mt.ops.cuda.normalizer")
    capabilities = (8, 0), (8, 6), (8, 9), (9, 0), (12, 0)
    assert [normalizer.tile_for(c)["step"] for c in capabilities] == [32, 32, 32, 64, 32]
