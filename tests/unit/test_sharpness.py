import geoopt
import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss

from hyper_mt.evaluation import sharpness
from hyper_mt.geometry import lorentz
from hyper_mt.geometry.manifold import Lorentz
from hyper_mt.geometry.points import Points
from hyper_mt.report.plots import disk_coordinates
from tests.support import largest_difference, small_model


def test_the_ascents_slope_is_the_riemannian_gradient_norm(monkeypatch):
    monkeypatch.setattr(sharpness, "ASCENT_RADII", [1e-7])
    model = small_model(max_radius=1, share_all_embeddings=True).double().eval()
    points = model.encoder.embed.points
    points.data = lorentz.project(points.data)  # onto the manifold to float64's precision
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    pairs = [(torch.randint(2, 37, (n,)), torch.randint(2, 37, (9 - n,))) for n in range(1, 8)]
    total = 0
    for source, target in pairs:
        logits = model(source[None], target.roll(1)[None])[0]
        total += label_smoothed_nll_loss(logits.log_softmax(-1), target, 0.1, 1)[0] / 35
    total.backward()
    squares = lorentz.squared_length(lorentz.riemannian_gradient(points, points.grad)).sum()
    squares += sum(p.grad.square().sum() for p in model.parameters() if p is not points)

    found = sharpness.measure_sharpness(model, pairs, 0.1)
    assert found.ascent[1e-7] / 1e-7 == pytest.approx(squares.sqrt().item(), rel=1e-4)
    assert largest_difference(before, model.state_dict()) == 0


def test_a_random_direction_is_as_long_far_from_the_origin_as_near_it():
    points = geoopt.ManifoldParameter(lorentz.random_points(4000, 6, 3).double(), Lorentz())
    gradient = sharpness._random_direction(points, torch.Generator().manual_seed(0))
    tangent = lorentz.riemannian_gradient(points, gradient)
    assert lorentz.squared_length(tangent).mean().item() == pytest.approx(5, rel=0.03)


@pytest.mark.parametrize("dim", [2, 3, 64])
def test_the_disk_keeps_each_points_distance_from_the_origin(dim):
    points = lorentz.project(torch.randn(30, dim).double())
    found = (
        geoopt.PoincareBall().double().dist0(disk_coordinates(Points(points, 1.0), torch.arange(8)))
    )
    torch.testing.assert_close(found, lorentz.radius(points), atol=1e-5, rtol=0)
