"""How a command sets up its libraries."""

import os
import sys
from unittest import mock

import pytest

from hyper_mt.cli.startup import share_cores
from tests.support import run

AFTER_IMPORTING = """
import sys
from hyper_mt.cli.startup import import_libraries

import_libraries()
assert "scipy.optimize" not in sys.modules

import geoopt, torch

assert not isinstance(geoopt.manifolds.lorentz.math._inner, torch.jit.ScriptFunction)
assert isinstance(torch.jit.script(torch.nn.ReLU()), torch.jit.ScriptModule)
x = geoopt.ManifoldParameter(torch.tensor([0.6, 0.8]), manifold=geoopt.Sphere())
optimizer = geoopt.optim.RiemannianLineSearch([x])

def closure():
    optimizer.zero_grad()
    x[0].backward()
    return x[0].item()

for _ in range(9):
    optimizer.step(closure)
print(x[0].item())
"""


def test_geoopt_is_whole_after_a_quick_start():
    assert float(run(sys.executable, "-c", AFTER_IMPORTING).stdout) == pytest.approx(-1, abs=1e-3)


@pytest.mark.parametrize(
    ("given", "spins"),
    [({}, "3000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "active"}, None)],
)
def test_idle_threads_soon_sleep_unless_the_user_has_chosen(given, spins):
    with mock.patch.dict(os.environ, given, clear=True):
        share_cores()
        assert os.environ.get("GOMP_SPINCOUNT") == spins
