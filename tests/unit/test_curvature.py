"""Each curvature against the hyperboloid of radius 1/√c, or against flat space, written out."""

import pytest
import torch

from hyper_mt import RiemannianAdam, RiemannianSAM, use_kernels
from hyper_mt.decoding.fast_search import BeamSearch
from hyper_mt.errors import UserError
from hyper_mt.geometry import lorentz
from hyper_mt.geometry.manifold import Hyperboloid
from hyper_mt.nn import CrossAttention, LorentzOutput
from hyper_mt.nn.points import word_table
from hyper_mt.optim.averaging import average_weights
from tests.support import REWIRED, fused_loss, random_batch, relative_error, small_model

curvatures = pytest.mark.parametrize("c", [0.0, 1e-3, 0.3, 1.0, 4.0])


def embedded(x, c):
    """On ⟨x,x⟩ = −1/c, by the space part alone."""
    return lorentz.with_time(x, (1 / c + lorentz.space_dot(x, x)).sqrt() if c else 0.0)


def squared_distances(x, y, c):
    return lorentz.squared_length(embedded(x, c)[..., None, :] - embedded(y, c)[..., None, :, :])[
        ..., 0
    ]


def centroids(weights, x, c):
    mean = weights @ embedded(x, c)
    return mean / (-c * lorentz.inner(mean, mean)).sqrt() if c else mean


@curvatures
def test_attention_weighs_by_distance_and_takes_centroids(c):
    layer = CrossAttention(8, 1, space_only=True, init_gain=20, curvature=-c).double()
    x, memory = (lorentz.project(torch.randn(2, n, 8).double()) for n in (3, 5))
    key, value = layer.key_value(memory).chunk(2, -1)
    weights = (-squared_distances(layer.query(x), key, c) / layer.temperature).softmax(-1)
    expected = layer.merge(centroids(weights, value, c), residual=x)
    torch.testing.assert_close(layer(x, memory), expected, atol=1e-9, rtol=0)


@curvatures
def test_a_word_is_likely_by_its_distance(c):
    layer, x = (
        LorentzOutput(9, 8, curvature=-c).double(),
        lorentz.project(torch.randn(4, 8).double()),
    )
    layer.points.data = layer.points.manifold.projx(layer.points.data)
    expected = (-squared_distances(x, layer.points, c)).log_softmax(-1)
    torch.testing.assert_close(layer(x).log_softmax(-1), expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize("c", [0.01, 0.3, 4.0])
def test_a_move_is_that_of_curvature_minus_one_on_scaled_points(c):
    manifold, root = Hyperboloid(None, -c), c**0.5
    x, gradient = manifold.projx(torch.randn(5, 6).double()), torch.randn(5, 6).double()
    space = x.clone().requires_grad_()
    (of_space,) = torch.autograd.grad((manifold.projx(space) * gradient).sum(), space)
    unit = lorentz.project(root * x)
    unit_tangent = root * lorentz.riemannian_gradient(unit, of_space)
    tangent = manifold.egrad2rgrad(x, gradient)
    torch.testing.assert_close(root * tangent[:, 1:], unit_tangent[:, 1:])
    torch.testing.assert_close(
        c * manifold.inner(x, tangent), lorentz.inner(unit_tangent, unit_tangent)[:, 0]
    )
    y, unit_y = manifold.retr(x, 0.01 * tangent), lorentz.expmap(unit, 0.01 * unit_tangent)
    torch.testing.assert_close(root * y[:, 1:], unit_y[:, 1:])
    carried = manifold.transp(x, y, tangent)
    torch.testing.assert_close(
        root * carried[:, 1:], lorentz.transport(unit, unit_y, unit_tangent)[:, 1:]
    )
    assert manifold.check_vector_on_tangent(y, carried)
    assert not manifold.check_vector_on_tangent(y, gradient)


def test_a_flat_step_is_straight_with_one_second_moment_a_row_and_the_same_bound():
    points = word_table(20, 6, 1.2, 0.0)
    start, goal = points.detach()[:, 1:].clone(), torch.randn(20, 5)
    (points[:, 1:] * goal).sum().backward()
    RiemannianAdam([points], lr=0.7).step()
    moved = start - 0.7 * torch.nn.functional.normalize(goal, dim=1)
    expected = moved.renorm(2, 0, torch.tensor(1.2).sinh().item())
    assert not torch.allclose(moved, expected)
    torch.testing.assert_close(points[:, 1:], expected)


@pytest.mark.parametrize("c", [0.0, 2.5])
def test_kernels_train_and_search_as_the_definitions_do(c, kernel_device):
    if kernel_device != "cpu":
        torch.set_default_device(kernel_device)
    try:
        batch = [random_batch(3, length) for length in (7, 5, 5)]

        def trained(kernels):
            torch.manual_seed(1)
            model = small_model(**REWIRED, curvature=-c, encoder_layers=1, decoder_layers=1).eval()
            optimizer = RiemannianSAM(RiemannianAdam(model.parameters(), 0.05, eps=1), 0.2, True)
            before = torch.nn.utils.parameters_to_vector(model.parameters())
            with use_kernels(kernels):
                optimizer.step(lambda: fused_loss(model, *batch).backward())
            return model, torch.nn.utils.parameters_to_vector(model.parameters()) - before

        (model, found), (_, expected) = trained(True), trained(False)
    finally:
        torch.set_default_device(None)
    assert relative_error(found, expected) < 1e-3
    BeamSearch([model], (20, 20), torch.device(kernel_device))  # raises unless its replay agrees


@curvatures
def test_an_average_is_the_centroid(c):
    manifold = Hyperboloid(None, -c)
    tables = manifold.projx(torch.randn(3, 5, 4).double())
    found = average_weights(({"p": table} for table in tables), {"p": manifold})["p"]
    expected = centroids(torch.full((1, 3), 1 / 3).double(), tables.transpose(0, 1), c)[:, 0]
    torch.testing.assert_close(found[:, 1:], expected[:, 1:])
    assert manifold.check_point_on_manifold(found)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"curvature": 0.0}, "--space-only"),
        ({"curvature": 0.5, "space_only": True}, "0 or less"),
        ({"curvature": float("nan"), "space_only": True}, "0 or less"),
        ({"curvature": -1e6, "space_only": True}, "float32"),
    ],
)
def test_a_curvature_that_cannot_work_is_refused(settings, named):
    with pytest.raises(UserError, match=named):
        small_model(**settings)
