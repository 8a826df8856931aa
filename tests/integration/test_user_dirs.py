"""A researcher's own architecture, through --user-dir."""

import shutil
import sys

import pytest
import torch

from hyper_mt.errors import UserError
from hyper_mt.runs import provenance
from hyper_mt.runs.checkpoint import Checkpoint
from tests import toy
from tests.support import (
    FIXTURES,
    ROOT,
    bleu,
    cli,
    fairseq,
    refusal,
    run,
    trainer_for,
    training,
    with_gpu_kernels,
    write_lines,
)

PLUGIN = """
import geoopt, torch, warnings
from fairseq.models import register_model, register_model_architecture
from hyper_mt import Lorentz
from hyper_mt.geometry.lorentz import random_points
from hyper_mt.plugin.model import HyperTransformer
from hyper_mt.transformer.model import Transformer

class Anchored(Transformer):
    def __init__(self, *args):
        super().__init__(*args)
        point = random_points(1, self.config.encoder.dim)
        self.anchor = geoopt.ManifoldParameter(point, manifold=Lorentz())

    def forward(self, source, previous):
        encoded = self.encoder(source)
        encoded = encoded._replace(points=encoded.points + self.anchor[0])
        return self.decoder.output(self.decoder(previous, encoded))

@register_model("anchored_model")
class Model(HyperTransformer):
    network_class = Anchored

@register_model_architecture("anchored_model", "anchored")
def anchored(args):
    pass

@register_model_architecture("hyper_transformer", "preset")
def preset(args):
    args.max_radius = getattr(args, "max_radius", 2.0)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins") / "own_plugin"
    folder.mkdir()
    write_lines(folder / "__init__.py", [PLUGIN])
    return folder


@pytest.fixture(autouse=True)
def _forgotten():
    yield
    provenance.imported_user_dirs.clear()


@pytest.mark.parametrize("arch", ["anchored", "preset"])
@with_gpu_kernels
def test_it_gets_the_guards_the_fused_loss_and_the_graphs(
    data, tmp_path, folder, kernel_device, arch
):
    own = "--user-dir", folder, "--arch", arch
    assert "--optimizer rsam" in refusal(
        *training(data, tmp_path, *own, "--optimizer", "adam", recipe="multi30k")
    )
    trainer, _ = trainer_for(data, tmp_path, *own, device=kernel_device, recipe="multi30k")
    assert trainer.get_model().abilities.defers
    assert trainer.task.graphed_steps.max_tokens > 0


def test_its_run_needs_it_and_never_imports_it(learned, tmp_path, folder, monkeypatch):
    cli(*toy.training(learned.data, tmp_path, "--user-dir", folder, "--arch", "anchored"))
    cli("average", tmp_path, "--last", 2, "--user-dir", folder)
    anchor = Checkpoint(tmp_path / "checkpoint_average.pt").weights["network.anchor"]
    assert anchor[0, 0] ** 2 - anchor[0, 1:].square().sum() == pytest.approx(1, abs=1e-5)
    assert bleu("evaluate", tmp_path, "--data", learned.data, "--user-dir", folder) > 60

    provenance.imported_user_dirs.clear()
    monkeypatch.delitem(sys.modules, folder.name)
    for command in (
        ("evaluate", tmp_path, "--data", learned.data),
        toy.training(learned.data, tmp_path),
    ):
        assert f"the plugin {folder}" in refusal(*command)
    assert folder.name not in sys.modules


def test_a_setting_that_this_code_lacks_is_refused(learned, tmp_path):
    path = shutil.copytree(learned.run, tmp_path / "run") / "checkpoint_best.pt"
    state = Checkpoint(path).state
    state["cfg"]["model"]["sandwich"] = True
    torch.save(state, path)
    assert "--sandwich" in refusal("evaluate", path.parent, "--data", learned.data)
    assert "--sandwich" in refusal(
        *toy.training(learned.data, tmp_path / "new", "--finetune-from-model", path)
    )
    with pytest.raises(UserError, match="--sandwich"):
        fairseq("generate", learned.data, "--user-dir", "hyper_mt", "--path", path)


def test_another_copy_of_the_package_is_not_taken_for_this_one(tmp_path):
    (tmp_path / "hyper_mt").mkdir()
    shutil.copy(ROOT / "hyper_mt/__init__.py", tmp_path / "hyper_mt")
    command = "translate", FIXTURES / "run_v1", "--input", FIXTURES / "run_v1.en", "--user-dir"
    assert "another copy" in refusal(*command, tmp_path / "hyper_mt")
    assert "no such folder" in refusal(*command, tmp_path / "missing")
    assert cli(*command, ROOT / "hyper_mt")


def test_the_researchers_warnings_are_shown_and_fairseqs_are_not(data, tmp_path):
    (tmp_path / "noisy").mkdir()
    write_lines(tmp_path / "noisy/__init__.py", ["import warnings", "warnings.warn('mind this')"])
    flags = "--max-update", 1, "--user-dir", tmp_path / "noisy", "--num-workers", 1
    said = run("hyper-mt", *training(data, tmp_path / "run", *flags)).stderr
    assert [line.partition("Warning: ")[2] for line in said.splitlines() if "Warning" in line] == [
        "mind this"
    ]
