import copy
import io

import geoopt
import numpy as np
import pytest
import torch

from hyper_mt import Lorentz, RiemannianAdam, RiemannianSAM
from hyper_mt.geometry import lorentz
from tests.support import relative_error

BASES = [RiemannianAdam, geoopt.optim.RiemannianAdam, geoopt.optim.RiemannianSGD]
MANIFOLDS = {
    "euclidean": geoopt.Euclidean,
    "sphere": geoopt.Sphere,
    "stiefel": geoopt.EuclideanStiefel,
    "canonical stiefel": geoopt.CanonicalStiefel,
    "poincare": geoopt.PoincareBall,
    "geoopt's lorentz": geoopt.Lorentz,
    "lorentz": Lorentz,
}


class Problem:
    """Points on a manifold and a Euclidean vector, under a smooth loss that couples them."""

    def __init__(self, manifold=None, dtype=torch.float64, shape=(5, 4), device="cpu"):
        torch.manual_seed(0)
        self.manifold = (manifold or Lorentz()).to(dtype)
        start = self.manifold.projx(0.3 * torch.randn(shape).to(dtype)).detach().to(device)
        self.points = geoopt.ManifoldParameter(start, manifold=self.manifold)
        self.vector = torch.nn.Parameter(torch.randn(shape[1]).to(device, dtype) / shape[1] ** 0.5)
        self.goal = torch.randn(shape).to(device, dtype)
        self.parameters = [self.points, self.vector]

    def __call__(self):
        self.points.grad = self.vector.grad = None
        loss = (self.points @ self.vector).square().sum() / 2 + (self.points * self.goal).sum()
        loss.backward()
        return loss

    def state(self):
        return torch.cat([p.detach().flatten() for p in self.parameters]).cpu()


def five_lines(x, w, goal, rho, normalize):
    """Δ, by the paper's equations in NumPy and with derivatives worked by hand."""
    sign = np.array([-1.0, 1, 1, 1])

    def inner(a, b):
        return (a * b * sign).sum(1, keepdims=True)

    def gradients(x, w):
        h = sign * (np.outer(x @ w, w) + goal)
        return h + inner(x, h) * x, x.T @ (x @ w)

    def retract(x, u):
        r = np.sqrt(inner(u, u))
        return np.cosh(r) * x + np.sinh(r) * u / r

    g_x, g_w = gradients(x, w)
    if normalize:
        rho /= np.sqrt(inner(g_x, g_x).sum() + g_w @ g_w)
    x_adv, w_adv = retract(x, rho * g_x), w + rho * g_w
    g_x, g_w = gradients(x_adv, w_adv)
    delta = g_x + inner(x, g_x) / (1 - inner(x_adv, x)) * (x_adv + x)
    return delta, g_w, np.sqrt(inner(delta, delta)), retract


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize("manifold", [Lorentz, geoopt.Lorentz])
def test_one_step_is_the_papers_five_lines(manifold, base, normalize):
    problem = Problem(manifold())
    x, w = (p.detach().numpy().copy() for p in problem.parameters)
    delta_x, delta_w, length, retract = five_lines(x, w, problem.goal.numpy(), 0.1, normalize)
    if base is not geoopt.optim.RiemannianSGD:  # Adam's first step
        delta_x, delta_w = delta_x / (length + 1e-8), delta_w / (abs(delta_w) + 1e-8)
    first_loss = problem()
    loss = RiemannianSAM(base(problem.parameters, lr=0.02), rho=0.1, normalize=normalize).step(
        problem
    )
    assert loss == first_loss
    np.testing.assert_allclose(
        problem.points.detach(), retract(x, -0.02 * delta_x), atol=1e-12, rtol=0
    )
    np.testing.assert_allclose(problem.vector.detach(), w - 0.02 * delta_w, atol=1e-12, rtol=0)


@pytest.mark.parametrize("manifold", MANIFOLDS.values(), ids=MANIFOLDS)
class TestOnEveryManifold:
    @pytest.mark.parametrize("base", BASES)
    def test_descends_and_stays_on_it(self, manifold, base):
        problem = Problem(manifold())
        optimizer = RiemannianSAM(base(problem.parameters, lr=0.005), rho=0.02)
        losses = [optimizer.step(problem).item() for _ in range(20)]
        assert losses[-1] < losses[0]
        problem.manifold.assert_check_point_on_manifold(problem.points.detach(), atol=1e-7, rtol=0)

    @pytest.mark.parametrize(("rho", "tolerance"), [(0, 0), (1e-12, 1e-9)])
    def test_no_ascent_is_the_base_optimizer(self, manifold, rho, tolerance):
        plain, wrapped = Problem(manifold()), Problem(manifold())
        base = geoopt.optim.RiemannianSGD(plain.parameters, lr=0.01)
        sam = RiemannianSAM(geoopt.optim.RiemannianSGD(wrapped.parameters, lr=0.01), rho)
        for _ in range(3):
            base.step(plain)
            sam.step(wrapped)
        torch.testing.assert_close(wrapped.state(), plain.state(), atol=tolerance, rtol=0)

    def test_lemma_1(self, manifold):
        """⟨Δ, g⟩ ≥ (1 − ρ·L)‖g‖², where 10 bounds this loss's smoothness L."""
        problem, rho = Problem(manifold()), 0.01
        problem.vector.requires_grad_(False)
        x, geometry = problem.points.detach().clone(), problem.manifold
        problem()
        g = geometry.egrad2rgrad(x, problem.points.grad.clone())
        RiemannianSAM(RiemannianAdam([problem.points], lr=0), rho).step(problem)
        delta = geometry.egrad2rgrad(x, problem.points.grad.clone())
        assert not torch.allclose(delta, g)
        along, square = (geometry.inner(x, v, g, keepdim=True).sum() for v in (delta, g))
        assert (1 - 10 * rho) * square <= along <= (1 + 10 * rho) * square

    def test_state_dict_round_trip(self, manifold):
        first, second = Problem(manifold()), Problem(manifold())
        unbroken, resumed = (
            RiemannianSAM(RiemannianAdam(p.parameters, lr=0.01)) for p in (first, second)
        )
        for _ in range(3):
            unbroken.step(first)
        torch.save(unbroken.state_dict(), file := io.BytesIO())
        resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        for copied, original in zip(second.parameters, first.parameters, strict=True):
            copied.data.copy_(original)
        unbroken.step(first)
        resumed.step(second)
        assert torch.equal(first.state(), second.state())


def test_adam_equals_geoopts():
    ours, theirs = Problem(), Problem()
    for problem, base in (ours, RiemannianAdam), (theirs, geoopt.optim.RiemannianAdam):
        optimizer = base(problem.parameters, lr=0.05)
        for _ in range(10):
            optimizer.step(problem)
    torch.testing.assert_close(ours.state(), theirs.state(), atol=1e-12, rtol=0)


@pytest.mark.parametrize(
    ("shape", "lr", "max_radius"), [((5, 4), 0.01, None), ((77, 33), 0.3, 1.5), ((64, 64), 0.02, 5)]
)
def test_float32_tables_move_as_float64_ones(device, shape, lr, max_radius):
    torch.set_num_threads(2)
    states = []
    for dtype in torch.float32, torch.float64:
        problem = Problem(Lorentz(max_radius), dtype, shape, device)
        start = problem.state()
        optimizer = RiemannianSAM(
            RiemannianAdam(problem.parameters, lr, point_lr_scale=2), rho=0.02
        )
        for _ in range(5):
            optimizer.step(problem)
        states.append(problem.state() - start)
    assert relative_error(*states) < 1e-4
    assert lorentz.radius(problem.points).max() <= (max_radius or 9) + 1e-6


def test_point_lr_scale_lengthens_only_the_points_step():
    problem = Problem()
    x, w = (p.detach().clone() for p in problem.parameters)
    RiemannianAdam(problem.parameters, lr=0.01, point_lr_scale=8).step(problem)
    assert (-lorentz.inner(x, problem.points)).acosh().flatten().tolist() == pytest.approx(
        [0.08] * 5
    )
    assert (problem.vector - w).abs().tolist() == pytest.approx([0.01] * 4)


def test_both_passes_draw_the_same_random_numbers(device):
    problem, draws = Problem(device=device), []

    def closure():
        draws.append(torch.rand((), device=device).item())
        return problem()

    optimizer = RiemannianSAM(RiemannianAdam(problem.parameters))
    optimizer.step(closure)
    optimizer.step(closure)
    assert draws[0] == draws[1] != draws[2] == draws[3]


@pytest.mark.parametrize("failing_pass", [1, 2])
@pytest.mark.parametrize("fault", [KeyboardInterrupt, FloatingPointError])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_failed_pass_leaves_weights_and_state_alone(failing_pass, fault, dtype):
    problem, passes = Problem(dtype=dtype), []
    before, optimizer = problem.state(), RiemannianSAM(RiemannianAdam(problem.parameters))

    def closure():
        passes.append(problem())
        if len(passes) == failing_pass:
            if fault is KeyboardInterrupt:
                raise fault
            problem.points.grad[0] = torch.inf

    with pytest.raises(fault):
        optimizer.step(closure)
    assert torch.equal(problem.state(), before)
    assert not optimizer.state


def test_clipping_applies_to_the_second_gradient_only():
    clipped, free = Problem(geoopt.Euclidean()), Problem(geoopt.Euclidean())
    start = free.state()
    for problem, norm in (clipped, 0.1), (free, None):
        RiemannianSAM(
            geoopt.optim.RiemannianSGD(problem.parameters, lr=1), 0.3, max_grad_norm=norm
        ).step(problem)
    direction = free.state() - start
    torch.testing.assert_close(clipped.state() - start, 0.1 * direction / direction.norm())


def test_a_scheduler_reaches_the_base_optimizer_even_after_loading():
    problem = Problem()
    problem, optimizer = copy.deepcopy(
        (problem, RiemannianSAM(RiemannianAdam(problem.parameters, lr=1.0), rho=0.2))
    )
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.step(problem)
    scheduler.step()
    assert (optimizer.rho, optimizer.base_optimizer.param_groups[0]["lr"]) == (0.2, 0.5)


def test_misuse_is_refused():
    problem = Problem()
    with pytest.raises(TypeError, match="off their manifold"):
        RiemannianSAM(torch.optim.Adam(problem.parameters))
    with pytest.raises(TypeError, match="closure"):
        RiemannianSAM(RiemannianAdam(problem.parameters)).step()
    with pytest.raises(RuntimeError, match="backward"):
        RiemannianSAM(RiemannianAdam(problem.parameters)).step(lambda: 0)
    with pytest.raises(ValueError, match="rho"):
        RiemannianSAM(RiemannianAdam(problem.parameters), rho=-1)
