"""The optimizers and layers inside other people's training loops."""

import copy
import functools
import os
import warnings

import geoopt
import pytest
import torch
from torch import nn

from hyper_mt import Lorentz, RiemannianAdam, RiemannianSAM, muon_groups
from hyper_mt.geometry import lorentz
from hyper_mt.nn import LorentzClassifier, LorentzEmbedding
from tests.support import REWIRED, random_batch, small_model

HALVES = slice(8), slice(8, None)


class Net(nn.Module):
    def __init__(self, dtype=torch.float64, sparse=False):
        super().__init__()
        torch.manual_seed(0)
        start = Lorentz().projx(0.3 * torch.randn(10, 6, dtype=dtype))
        self.points = geoopt.ManifoldParameter(start, manifold=Lorentz(5))
        self.linear, self.sparse = nn.Linear(6, 3, dtype=dtype), sparse

    def forward(self, rows=slice(None)):
        ids, labels = (torch.arange(20) % 9)[rows], (torch.arange(20) % 3)[rows]
        x = nn.functional.embedding(ids, self.points, sparse=self.sparse)
        return nn.functional.cross_entropy(self.linear(x), labels)

    def flat(self):
        return torch.cat([p.detach().flatten() for p in self.parameters()])


def with_sam(base=geoopt.optim.RiemannianSGD, net=None, **options):
    net = net or Net()
    return net, RiemannianSAM(base(net.parameters(), lr=0.1), **{"rho": 0.3, **options})


def closure_of(optimizer, compute):
    def closure():
        optimizer.zero_grad()
        loss = compute()
        loss.backward()
        return loss

    return closure


def step_by_halves(weights=None, **options):
    net, optimizer = with_sam(**options)
    loss = optimizer.step(
        [closure_of(optimizer, functools.partial(net, r)) for r in HALVES], weights
    )
    return net.flat(), loss


def assert_equal(found, expected, tolerance=1e-12):
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("normalize", [False, True])
def test_shards_step_by_the_weighted_mean_of_their_own_steps(normalize):
    net, moves = Net(), []
    for rows in HALVES:
        alone, optimizer = with_sam(RiemannianAdam, normalize=normalize)  # it leaves Δ in `.grad`
        optimizer.step(closure_of(optimizer, functools.partial(alone, rows)))
        moves.append([p.grad for p in alone.parameters()])
    for parameter, first, second in zip(net.parameters(), *moves, strict=True):
        parameter.grad = 0.4 * first + 0.6 * second
    whole_loss = net().detach()
    geoopt.optim.RiemannianSGD(net.parameters(), lr=0.1).step()
    found, loss = step_by_halves([8, 12], normalize=normalize)
    assert_equal(found, net.flat())
    assert_equal(loss, whole_loss)


def test_backward_accumulates_shards():
    net, optimizer = with_sam(normalize=True)
    for rows in HALVES:
        optimizer.backward(lambda rows=rows: (net(rows) / 2).backward())
    optimizer.step()
    assert_equal(net.flat(), step_by_halves(normalize=True)[0])
    with pytest.raises(TypeError, match="closure"):
        optimizer.step()


def test_gradients_from_before_the_closure_count():
    net, optimizer = with_sam(rho=1e-9)
    net(HALVES[0]).backward()
    optimizer.step(lambda: net(HALVES[1]).backward())
    plain, base = with_sam(rho=0)
    base.step(lambda: sum(map(plain, HALVES)).backward())
    assert_equal(net.flat(), plain.flat(), 1e-8)


def test_autocast_sees_each_move():
    def weights(cache_enabled):
        net, optimizer = with_sam(RiemannianAdam, Net(torch.float32))
        with torch.autocast("cpu", cache_enabled=cache_enabled):
            for _ in range(3):
                optimizer.step(closure_of(optimizer, net))
        return net.flat()

    assert_equal(weights(True), weights(False))


@pytest.mark.parametrize("by_closure", [False, True])
@pytest.mark.parametrize("overflowing_pass", [None, 0, 1])
def test_a_scaler_changes_nothing_but_skips_an_overflow(by_closure, overflowing_pass):
    (net, optimizer), (plain, reference) = (
        with_sam(RiemannianAdam, Net(torch.float32), max_grad_norm=0.1) for _ in range(2)
    )
    scaler, factors = torch.amp.GradScaler("cpu", init_scale=1024.0), []

    def compute():
        return scaler.scale(net()) * (factors.pop(0) if factors else 1)

    for step in range(4):
        closure = closure_of(optimizer, compute)
        closure() if by_closure else optimizer.zero_grad()
        if step == 1 and overflowing_pass is not None:
            factors += [1] * overflowing_pass + [torch.inf]
        elif by_closure:
            reference.step(closure_of(reference, plain))
        else:
            reference.backward(lambda: plain().backward())
            reference.step()
            reference.zero_grad()
        if by_closure:
            scaler.step(optimizer, closure)
        else:
            optimizer.backward(lambda: compute().backward(), scaler.get_scale())
            scaler.step(optimizer)
        scaler.update()
    assert_equal(net.flat(), plain.flat(), 1e-6)
    assert by_closure or scaler.get_scale() == (1024 if overflowing_pass is None else 512)


def _replica(rank, meeting, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)
    results = {}
    for form in "alone", "together":
        net, optimizer = with_sam(normalize=True, max_grad_norm=None if form == "alone" else 0.1)
        shared = nn.parallel.DistributedDataParallel(net)
        rows = HALVES[rank] if form == "alone" else slice(10 * rank, 10 * rank + 10)
        shared.require_backward_grad_sync = form == "together"  # as `no_sync` sets it
        shared(rows).backward()
        shared.require_backward_grad_sync = True
        with optimizer.ascended():
            shared(rows).backward()
        optimizer.descend()
        results[form] = net.flat()
    torch.save(results, folder / str(rank))
    torch.distributed.destroy_process_group()


def test_replicas_are_shards_if_they_ascend_alone_and_else_one_batch(tmp_path):
    meeting = (tmp_path / "meeting").as_uri()
    torch.multiprocessing.spawn(_replica, (meeting, tmp_path), 2)
    net, optimizer = with_sam(normalize=True, max_grad_norm=0.1)
    optimizer.step(closure_of(optimizer, net))
    for rank in "01":
        found = torch.load(tmp_path / rank)
        assert_equal(found["alone"], step_by_halves(normalize=True)[0])
        assert_equal(found["together"], net.flat())


@pytest.mark.parametrize("base", [RiemannianAdam, geoopt.optim.SparseRiemannianSGD])
def test_sparse_gradients_give_what_dense_ones_do(base):
    def weights(sparse):
        net = Net(sparse=sparse)
        kind = base if sparse or base is RiemannianAdam else geoopt.optim.RiemannianSGD
        optimizer = RiemannianSAM(kind([net.points], lr=0.1), 0.3, True, max_grad_norm=0.05)
        for _ in range(3):
            optimizer.step(closure_of(optimizer, net))
        return net.flat()

    assert_equal(weights(True), weights(False))


def test_adam_follows_a_new_memory_format():
    def weights(kind):
        torch.manual_seed(0)
        layer, x = nn.Conv2d(3, 4, 3), torch.randn(2, 3, 5, 5)
        optimizer = kind(layer.parameters(), lr=0.01, weight_decay=0.1)
        for step in range(6):
            if step == 3:
                layer.to(memory_format=torch.channels_last)
            optimizer.step(closure_of(optimizer, lambda: layer(x).square().mean()))
        return layer.weight.detach()

    assert_equal(weights(RiemannianAdam), weights(torch.optim.AdamW), 1e-6)


@pytest.mark.parametrize("how", ["adam", "first pass", "second pass"])
def test_nan_never_reaches_the_weights(how):
    net, optimizer = with_sam(RiemannianAdam)
    before = net.flat()
    (net() * (1 if how == "second pass" else torch.inf)).backward()
    if how != "adam":
        with optimizer.ascended():
            assert net.flat().isfinite().all()
            (net() * (torch.inf if how == "second pass" else 1)).backward()
    with pytest.raises(FloatingPointError):
        optimizer.base_optimizer.step() if how == "adam" else optimizer.descend()
    assert torch.equal(net.flat(), before)
    assert not any(optimizer.state.values())


def test_descend_is_a_step_to_a_scheduler():
    net, optimizer = with_sam()
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    net().backward()
    with optimizer.ascended():
        net().backward()
    optimizer.descend()
    with warnings.catch_warnings(action="error"):
        scheduler.step()
    assert optimizer.base_optimizer.param_groups[0]["lr"] == 0.05


def test_batch_norm_statistics_move_once():
    model, x = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)), torch.randn(6, 3)
    once = copy.deepcopy(model)
    once(x)
    optimizer = RiemannianSAM(torch.optim.SGD(model.parameters()), 0.5, model=model)
    optimizer.step(closure_of(optimizer, lambda: model(x).pow(3).mean()))
    assert all(map(torch.equal, model.buffers(), once.buffers()))


def test_muon_is_torchs_on_linear_layers_and_adam_on_the_rest():
    model = nn.Sequential(
        nn.Embedding(9, 12), nn.Linear(12, 20), nn.Linear(20, 12), nn.Linear(12, 9)
    )
    model[3].weight = model[0].weight
    twin, start = copy.deepcopy(model), copy.deepcopy(model)
    rest, matrices = (group["params"] for group in muon_groups(twin))
    assert matrices == [twin[1].weight, twin[2].weight]
    settings = {"lr": 0.01, "weight_decay": 0.3}
    optimizers = [
        RiemannianAdam(muon_groups(model), **settings),
        torch.optim.Muon(matrices, adjust_lr_fn="match_rms_adamw", **settings),
        torch.optim.AdamW(rest, **settings),
    ]
    for _ in range(3):
        for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
            theirs.grad = torch.randn_like(ours)
            ours.grad = theirs.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for ours, theirs, before in zip(*(m.parameters() for m in (model, twin, start)), strict=True):
        assert (ours - theirs).norm() < 0.03 * (theirs - before).norm()  # torch's is in bf16


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_manifold_accepts_its_own_points_and_tangents(dtype):
    manifold, noise = Lorentz(7), torch.randn(200, 32, dtype=dtype)
    points = manifold.projx(300 * noise)
    assert manifold.check_point_on_manifold(points)
    assert manifold.check_vector_on_tangent(points, manifold.egrad2rgrad(points, noise.flip(0)))
    assert not manifold.check_point_on_manifold(lorentz.flip_time(points))
    assert not manifold.check_point_on_manifold(lorentz.with_time(points, 1.001 * points[:, :1]))


@pytest.mark.parametrize("how", ["assign", "to_empty"])
def test_points_stay_points_and_stay_shared(how):
    model, saved = small_model(**REWIRED).to("meta"), small_model(**REWIRED).state_dict()
    (model if how == "assign" else model.to_empty(device="cpu")).load_state_dict(
        saved, assign=how == "assign"
    )
    points = model.encoder.embed.points
    assert isinstance(points, geoopt.ManifoldParameter)
    assert points is model.decoder.embed.points is model.decoder.output.points
    assert torch.equal(points, saved["encoder.embed.points"])


@pytest.mark.parametrize("how", ["eager", "copied", "compiled"])
@pytest.mark.parametrize("kind", [torch.optim.AdamW, RiemannianAdam])
def test_layers_notice_an_optimizer_that_is_not_riemannian(kind, how):
    model = nn.Sequential(LorentzEmbedding(37, 8), LorentzClassifier(8, 3))
    model = copy.deepcopy(model) if how == "copied" else model
    forward = torch.compile(model, backend="eager") if how == "compiled" else model
    optimizer, tokens = kind(model.parameters()), random_batch(4, 5)

    def train():
        for _ in range(10):
            optimizer.step(closure_of(optimizer, lambda: forward(tokens).square().mean()))

    if kind is RiemannianAdam:
        train()
        assert Lorentz().check_point_on_manifold(model[0].points)
    else:
        with pytest.raises(RuntimeError, match="RiemannianAdam"):
            train()


@pytest.mark.parametrize("curvature", [-1.0, 0.0])
def test_the_classifier_ignores_padding(curvature):
    head, x = LorentzClassifier(8, 3, curvature=curvature), lorentz.project(torch.randn(1, 5, 8))
    torch.testing.assert_close(head(x, torch.arange(5)[None] < 3), head(x[:, :3]))
    assert not torch.allclose(head(x), head(x[:, :3]))
