"""The manual's examples of other people's loops, against SAM written out in float64."""

import sys

import pytest
import torch

from hyper_mt import RiemannianAdam
from hyper_mt.geometry import lorentz
from tests.support import free_port, run
from tests.system.test_docs import blocks

EXAMPLES = {block.partition("\n")[0][2:]: block for block in blocks("optimizer", "python")}


def flat(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach().double()


def by_hand(updates, ascents):
    """`updates` lists each one's batches. `ascents`: each alone, or together for the last only."""
    exec(EXAMPLES["shared"], scope := {})
    model = scope["model"].double()
    weights, start = dict(model.named_parameters()), flat(model)
    adam, points = RiemannianAdam(weights.values(), lr=0.01), model.points.detach()

    def gradient(batch, at=weights):
        return torch.func.grad(lambda w: torch.func.functional_call(model, w, (), batch)["loss"])(
            at
        )

    def delta(first, second):
        tangent = {**first, "points": lorentz.riemannian_gradient(points, first["points"])}
        rho = 0.1 / sum((first[name] * tangent[name]).sum() for name in first).sqrt()
        uphill = {name: weights[name] + rho * tangent[name] for name in first}
        uphill["points"] = lorentz.expmap(points, rho * tangent["points"])
        found = second(uphill)
        there = lorentz.riemannian_gradient(uphill["points"], found["points"])
        return {
            **found,
            "points": lorentz.flip_time(lorentz.transport(uphill["points"], points, there)),
        }

    def mean(*parts):
        return {name: sum(part[name] for part in parts) / len(parts) for name in weights}

    for batches in updates:
        if ascents == "each":
            step = mean(*(delta(gradient(b), lambda w, b=b: gradient(b, w)) for b in batches))
        else:
            early, last = map(gradient, batches)
            step = delta(
                mean(early, last), lambda w, e=early, b=batches[1]: mean(e, gradient(b, w))
            )
        for name, weight in weights.items():
            weight.grad = step[name].detach()
        adam.step()
    return start, flat(model)


def assert_equal(found, batches, size, ascents, tolerance=1e-4):
    updates = [batches[n : n + size] for n in range(0, len(batches), size)]
    start, expected = by_hand(updates, ascents)
    assert (found - expected).norm() < tolerance * (expected - start).norm()


@pytest.mark.parametrize(
    ("name", "size", "ascents", "tolerance"),
    [
        ("mixed precision", 1, "each", 5e-3),
        ("Lightning", 2, "last", 1e-4),
        ("Hugging Face", 2, "each", 1e-4),
    ],
)
def test_in_one_process(name, size, ascents, tolerance, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    exec(EXAMPLES["shared"], scope := {"__name__": __name__})
    seen = []  # the loop may shuffle
    scope["model"].register_forward_pre_hook(
        lambda _, args, batch: seen.append(dict(batch)), with_kwargs=True
    )
    exec(EXAMPLES[name], scope)
    batches = list({tuple(batch["words"].tolist()): batch for batch in seen}.values())
    assert len(batches) == 4
    assert_equal(flat(scope["model"]), batches, size, ascents, tolerance)


def test_ddp(tmp_path):
    saving = "torch.save(torch.nn.utils.parameters_to_vector(model.parameters()), str(rank))"
    (tmp_path / "train.py").write_text(EXAMPLES["shared"] + EXAMPLES["DDP"] + saving)
    launcher = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2
    place = "--master-addr", "127.0.0.1", "--master-port", free_port()
    run(*launcher, *place, "train.py", cwd=tmp_path, env={"GLOO_SOCKET_IFNAME": "lo"})
    first, second = (torch.load(tmp_path / rank).detach() for rank in "01")
    assert torch.equal(first, second)
    exec(EXAMPLES["shared"], scope := {})
    assert_equal(first, list(scope["batches"]), 2, "each")
