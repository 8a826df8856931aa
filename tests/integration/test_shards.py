"""`--rsam-shard-tokens` and `--matrix-optimizer`, through fairseq's trainer."""

import copy
import functools

import pytest
from fairseq.logging import metrics

from hyper_mt import RiemannianAdam, RiemannianSAM, muon_groups
from hyper_mt.nn import FeedForward
from hyper_mt.plugin.trainer.batches import cut_shards
from tests.support import (
    NO_DROPOUT,
    cli,
    edit,
    largest_difference,
    refusal,
    run,
    trainer_for,
    training,
    weights,
)

SHARDS = ["--optimizer", "rsam", "--rsam-shard-tokens", 100, "--rho", 0.3, "--clip-norm", 0]
EXACT = [*NO_DROPOUT, "--dropout", 0, "--adam-eps", 1e-3, "--precision", "fp32"]


def error_against_closures(data, tmp_path, *flags, recipe="multi30k"):
    """Of one update, against `RiemannianSAM.step` on a list of closures in float64."""
    constant = "--lr-scheduler", "fixed", "--lr", 0.01, "--warmup-updates", 0
    trainer, batch = trainer_for(data, tmp_path, *SHARDS, *EXACT, *constant, *flags, recipe=recipe)
    model, sample = trainer.get_model(), batch(range(23))
    twin, before = copy.deepcopy(model).double(), copy.deepcopy(model.state_dict())
    is_muon = str(trainer.cfg.optimizer.matrix_optimizer) == "muon"
    groups = muon_groups(twin) if is_muon else twin.parameters()
    optimizer = RiemannianSAM(
        RiemannianAdam(groups, 0.01, **trainer.optimizer.optimizer_config), 0.3, True
    )

    def closure(shard):
        optimizer.zero_grad()
        loss, tokens, _ = trainer.get_criterion()(twin, shard)
        (loss / tokens).backward()

    shards = cut_shards(sample, 100, 1)
    assert len(shards) > 2
    optimizer.step([functools.partial(closure, s) for s in shards], [s["ntokens"] for s in shards])
    trainer.train_step([sample])
    moved = largest_difference(twin.state_dict(), before)
    return largest_difference(model.state_dict(), twin.state_dict()) / moved, trainer


@pytest.mark.parametrize(
    ("recipe", "flags", "is_stacked"),
    [
        ("multi30k", [], True),
        ("multi30k", ["--curvature", 0], True),
        ("demo", [], True),
        ("multi30k", ["--criterion", "label_smoothed_cross_entropy", "--report-accuracy"], False),
    ],
)
def test_an_update_is_that_of_a_list_of_closures(data, tmp_path, recipe, flags, is_stacked):
    error, trainer = error_against_closures(data, tmp_path, *flags, recipe=recipe)
    assert error < 2e-3
    assert (trainer.shards.stack_size > 1) == is_stacked


def test_an_edit_that_a_stack_would_get_wrong_runs_shard_by_shard(data, tmp_path, monkeypatch):
    edit(monkeypatch, FeedForward.forward, "residual=x", "residual=x * self.up.log_scale.sum()")
    error, trainer = error_against_closures(data, tmp_path)
    assert error < 2e-3
    assert trainer.shards.stack_size == 1


def test_workers_and_resuming_make_no_difference(data, tmp_path):
    def command(name, updates, *flags):
        schedule = "--max-update", updates, "--warmup-updates", 10, "--matrix-optimizer", "muon"
        return training(data, tmp_path / name, *SHARDS, *schedule, *flags)

    # The last update ends an epoch with one batch, and so a dummy for the other worker.
    exact = *EXACT, "--batch-size", 36, "--max-tokens", 9000, "--required-batch-size-multiple", 1
    cli(*command("one", 4, *exact, "--update-freq", 2))
    run("hyper-mt", *command("two", 4, *exact, "--workers", 2))
    assert largest_difference(weights(tmp_path / "one"), weights(tmp_path / "two")) < 1e-4
    for name, updates in ("whole", 3), ("resumed", 2), ("resumed", 3):
        cli(*command(name, updates))
    assert largest_difference(weights(tmp_path / "whole"), weights(tmp_path / "resumed")) == 0
    assert "--matrix-optimizer" in refusal(*command("resumed", 4, "--matrix-optimizer", "adam"))


def test_the_ascent_is_logged_and_has_a_default_of_its_own(data, tmp_path):
    flags = "--optimizer", "rsam", "--rsam-shard-tokens", 100
    trainer, batch = trainer_for(data, tmp_path, *flags, recipe="multi30k_euclidean")
    with metrics.aggregate() as logged:
        trainer.train_step([batch(range(20))])
    assert logged.get_smoothed_value("sam_gap") > 0
    assert trainer.optimizer.sam.rho > 0.05


@pytest.mark.parametrize("flags", [["--rsam-shard-tokens", -1], ["--rsam-ascent-fraction", 0.5]])
def test_shards_that_cannot_be_are_refused(data, tmp_path, flags):
    assert "--rsam-shard-tokens" in refusal(*training(data, tmp_path / "run", *SHARDS, *flags))


def test_muon_moves_the_linear_layers_of_fairseqs_transformer_too(data, tmp_path):
    flags = "--optimizer", "riemannian_adam", "--matrix-optimizer", "muon"
    trainer, batch = trainer_for(data, tmp_path, *flags, recipe="multi30k_euclidean")
    trainer.train_step([batch(range(8))])
    model, state = trainer.get_model(), trainer.optimizer.optimizer.state
    assert state[model.encoder.layers[0].fc1.weight].keys() == {"exp_avg"}
    assert "exp_avg_sq" in state[model.decoder.output_projection.weight]
    assert "exp_avg_sq" in state[model.encoder.layers[0].fc1.bias]
