import math

import geoopt
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hyper_mt import Lorentz
from hyper_mt.geometry import lorentz
from hyper_mt.optim.averaging import average_weights

seeded = settings(derandomize=True, deadline=None, max_examples=50, database=None)
cases = given(st.integers(0, 2**31), st.integers(2, 40), st.floats(0, 3), st.floats(1e-9, 2))


def point_and_tangents(seed, dim, radius, length):
    torch.manual_seed(seed)
    x = lorentz.project(lorentz.random_points(5, dim, radius).double())
    u, v = (lorentz.riemannian_gradient(x, torch.randn_like(x)) for _ in range(2))
    return x, *(length * w / lorentz.squared_length(w).sqrt() for w in (u, v))


def assert_close(found, expected):
    torch.testing.assert_close(found, found.new_zeros(found.shape) + expected, atol=1e-7, rtol=1e-7)


@seeded
@cases
def test_expmap_stays_on_the_manifold_and_travels_the_tangents_length(seed, dim, radius, length):
    x, u, _ = point_and_tangents(seed, dim, radius, length)
    y = lorentz.expmap(x, u)
    assert_close(lorentz.inner(x, u), 0)
    assert_close(lorentz.inner(y, y), -1)
    assert_close(lorentz.inner(x, y), -math.cosh(length))


@seeded
@cases
def test_transport_is_an_isometry_that_the_way_back_undoes(seed, dim, radius, length):
    x, u, v = point_and_tangents(seed, dim, radius, length)
    y = lorentz.expmap(x, u)
    moved_u, moved_v = (lorentz.transport(x, y, w) for w in (u, v))
    assert_close(lorentz.inner(y, moved_v), 0)
    assert_close(lorentz.inner(moved_u, moved_v), lorentz.inner(u, v))
    assert_close(lorentz.transport(y, x, moved_v), v)


def test_agrees_with_geoopt_on_a_long_move_and_leaves_its_arguments_alone():
    x, u, v = point_and_tangents(0, 6, 1.0, 1.0)
    ours, theirs, gradient = Lorentz(), geoopt.Lorentz().double(), v.clone()
    assert_close(ours.egrad2rgrad(x, gradient), theirs.egrad2rgrad(x, v.clone()))
    assert torch.equal(gradient, v)
    assert_close(ours.retr(x, u), theirs.retr(x, u))
    assert_close(ours.transp(x, ours.retr(x, u), v), theirs.transp(x, ours.retr(x, u), v))


@pytest.mark.parametrize("length", [0, 5, 1e3, 1e15])
def test_the_radius_bound_holds_for_any_move(length):
    x, u, _ = (t.float() for t in point_and_tangents(0, 8, 1.0, length))
    y = Lorentz(max_radius=2).retr(x, u)
    assert lorentz.radius(y).tolist() == pytest.approx([2 if length else 1] * 5, abs=1e-5)
    assert lorentz.drift(y).max() < 1e-6


def test_averaging_takes_the_midpoint_of_points_and_the_mean_of_the_rest():
    x, u, _ = point_and_tangents(0, 6, 1.0, 1.5)
    ends = x, lorentz.expmap(x, u)
    average = average_weights(
        ({"embed.points": end, "weight": end} for end in ends), {"embed.points": Lorentz()}
    )
    assert_close(average["embed.points"], lorentz.expmap(x, u / 2))
    assert_close(average["weight"], sum(ends) / 2)
