"""`RiemannianSAM` in plain PyTorch, against one step of geoopt's `RiemannianAdam` alone."""

from benchmarks.harness import Contender, race

STEPS = 20


def time_optimizer(args):
    for points, dim in (100, 8), (100_000, 50):
        contenders = [Contender(build_steps, points, dim, is_ours) for is_ours in (True, False)]
        (ours, *_), (peer, *_) = race(contenders, range(3))
        print(
            f"{points:,} points of dimension {dim}: "
            f"time {ours / peer:.2f} ({1000 * ours / STEPS:.2f} ms / {1000 * peer / STEPS:.2f} ms)"
        )


def build_steps(count, dim, is_ours):
    import geoopt

    from hyper_mt import Lorentz, RiemannianAdam, RiemannianSAM
    from hyper_mt.geometry.lorentz import random_points

    manifold = Lorentz() if is_ours else geoopt.Lorentz()
    points, goals = (
        geoopt.ManifoldParameter(random_points(count, dim), manifold=manifold),
        random_points(count, dim),
    )
    optimizer = (
        RiemannianSAM(RiemannianAdam([points]))
        if is_ours
        else geoopt.optim.RiemannianAdam([points])
    )

    def closure():
        optimizer.zero_grad()
        (points.flatten() @ goals.flatten() / count).backward()

    return lambda _: [optimizer.step(closure) for _ in range(STEPS)]
