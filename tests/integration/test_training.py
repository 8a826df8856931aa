"""Training through fairseq, in one process."""

import errno
import itertools
import json
import os
import re
import resource
import shlex
import shutil

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hyper_mt import RiemannianAdam, RiemannianSAM
from hyper_mt.decoding.search import Hypothesis
from hyper_mt.geometry import lorentz
from hyper_mt.runs.checkpoint import Checkpoint
from hyper_mt.runs.recipe import CONFIGS
from hyper_mt.runs.storage import save_data
from tests.support import (
    BATCHES,
    NO_DROPOUT,
    SMOOTH,
    TINY,
    cli,
    largest_difference,
    refusal,
    trainer_for,
    training,
    weights,
)


def test_rho_0_equals_riemannian_adam(data, tmp_path):
    cli(*training(data, tmp_path / "adam", "--max-update", 5, "--optimizer", "riemannian_adam"))
    cli(*training(data, tmp_path / "sam", "--max-update", 5, "--rho", 0))
    assert largest_difference(weights(tmp_path / "adam"), weights(tmp_path / "sam")) == 0


def test_each_ascent_form_has_its_own_default_rho(data, tmp_path):
    for form, rho in ([], 0.003), (["--rsam-normalize"], 0.05):
        for name, given in ("default", []), ("given", ["--rho", rho]):
            flags = "--optimizer", "rsam", "--max-update", 3, "--warmup-updates", 1, *form, *given
            cli(*training(data, tmp_path / f"{name}{rho}", *flags, recipe="multi30k_euclidean"))
        assert largest_difference(*map(weights, tmp_path.glob(f"*{rho}"))) == 0


def test_sentences_are_read_as_fairseq_reads_them_without_mapping_the_corpus(data):
    from fairseq.data.indexed_dataset import MMapIndexedDataset

    from hyper_mt.plugin.datasets import read_without_mapping

    dataset = MMapIndexedDataset(str(data / "train.en-de.de"))
    expected = [dataset[n].tolist() for n in range(len(dataset))]
    read_without_mapping(dataset)
    dataset._bin_buffer = None
    assert [dataset[n].tolist() for n in range(len(dataset))] == expected


def test_the_second_pass_sees_the_same_batches_and_dropout_masks(data, tmp_path, device):
    for name, rho in ("none", 0), ("tiny", 1e-12), ("real", 0.05):
        flags = "--max-update", 3, "--update-freq", 2, "--dropout", 0.3, "--rho", rho
        cli(*training(data, tmp_path / name, *SMOOTH, *flags, device=device))
    none, tiny, real = (weights(tmp_path / name) for name in ("none", "tiny", "real"))
    assert largest_difference(none, tiny) < 1e-5 < 1e-3 < largest_difference(none, real)


@pytest.mark.parametrize("normalize", [[], ["--rsam-normalize"]])
@pytest.mark.parametrize(
    "criterion", ["label_smoothed_cross_entropy", "fused_label_smoothed_cross_entropy"]
)
def test_accumulating_equals_one_batch_of_both_equals_plain_pytorch(
    data, tmp_path, normalize, criterion
):
    flags = [*SMOOTH, *NO_DROPOUT, *normalize, "--criterion", criterion]
    (accumulating, batch), (whole, _), (plain, _) = (
        trainer_for(data, tmp_path, *flags) for _ in range(3)
    )
    both, model = batch(range(20)), plain.get_model()
    accumulating.train_step([batch(range(5)), batch(range(5, 20))])
    whole.train_step([both])

    def closure():
        from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss

        model.zero_grad()
        log_probabilities = model(**both["net_input"])[0].log_softmax(-1)
        (
            label_smoothed_nll_loss(log_probabilities, both["target"], 0.1, 1)[0] / both["ntokens"]
        ).backward()

    adam = RiemannianAdam(
        model.parameters(), 16**-0.5 * 10**-1.5, (0.9, 0.998), 1e-3, point_lr_scale=8
    )
    RiemannianSAM(adam, 0.05, bool(normalize), max_grad_norm=0.5).step(closure)
    for trainer in accumulating, whole:
        assert largest_difference(trainer.get_model().state_dict(), model.state_dict()) < 1e-5


def test_a_large_batch_is_computed_in_parts(data, tmp_path, monkeypatch):
    (whole, batch), (split, _) = (
        trainer_for(data, tmp_path, *SMOOTH, *NO_DROPOUT) for _ in range(2)
    )
    whole.train_step([batch(range(20))])
    monkeypatch.setattr("hyper_mt.plugin.trainer.batches.CPU_TOKENS", 200)
    passes = []
    split.get_model().register_forward_hook(lambda *_: passes.append(1))
    split.train_step([batch(range(20))])
    assert len(passes) > 2
    assert largest_difference(whole.get_model().state_dict(), split.get_model().state_dict()) < 1e-5


@pytest.mark.parametrize("flags", [[], ["--rsam-normalize"]])
def test_a_fraction_ascends_on_part_and_descends_on_all(data, tmp_path, flags):
    flags = [*SMOOTH, *NO_DROPOUT, *flags, "--rsam-ascent-fraction", "0.25"]
    (trainer, batch), (plain, _) = (trainer_for(data, tmp_path, *flags) for _ in range(2))
    whole, model, seen = batch(range(32)), plain.get_model(), []
    trainer.get_model().register_forward_hook(
        lambda _, args, given, out: seen.append(given["src_tokens"]), with_kwargs=True
    )
    assert trainer.train_step([whole])["sample_size"] == whole["ntokens"]
    assert [len(sources) for sources in seen] == [8, 32]
    sentences = [row[row != 1].tolist() for row in whole["net_input"]["src_tokens"]]
    part = batch(whole["id"][[sentences.index(row[row != 1].tolist()) for row in seen[0]]].tolist())
    batches = [part, whole]

    def closure():
        sample = batches.pop(0)
        model.zero_grad()
        (plain.get_criterion()(model, sample)[0] / sample["ntokens"]).backward()

    adam = RiemannianAdam(
        model.parameters(), 16**-0.5 * 10**-1.5, (0.9, 0.998), 1e-3, point_lr_scale=8
    )
    RiemannianSAM(adam, 0.05, "--rsam-normalize" in flags, max_grad_norm=0.5).step(closure)
    assert largest_difference(trainer.get_model().state_dict(), model.state_dict()) < 1e-5


def test_the_fused_criterion_trains_fairseqs_transformer_as_the_stock_one_does(data, tmp_path):
    for name in "label_smoothed_cross_entropy", "fused_label_smoothed_cross_entropy":
        flags = "--criterion", name, "--max-update", 4, "--warmup-updates", 2, "--adam-eps", 1e-3
        cli(*training(data, tmp_path / name, *flags, recipe="multi30k_euclidean"))
    assert largest_difference(*map(weights, tmp_path.glob("*entropy"))) < 1e-5


def test_the_best_recipe_resumes_exactly_and_averages_its_shared_table(data, tmp_path):
    def train(out, *flags):
        schedule = "--max-update", 6, "--warmup-updates", 2, "--save-interval-updates", 3
        return training(data, tmp_path / out, *schedule, *flags, recipe="multi30k")

    cli(*train("whole"))
    shutil.copytree(tmp_path / "whole", tmp_path / "resumed")
    (tmp_path / "resumed/checkpoint_1_3.pt").replace(tmp_path / "resumed/checkpoint_last.pt")
    cli(*train("resumed"))
    assert largest_difference(weights(tmp_path / "whole"), weights(tmp_path / "resumed")) == 0
    cli("average", tmp_path / "whole")
    first, *others = (w for n, w in weights(tmp_path / "whole", "average").items() if "points" in n)
    assert [torch.equal(first, other) for other in others] == [True, True]


def test_a_run_that_ends_with_an_epoch_is_saved(data, tmp_path):
    cli(*training(data, tmp_path, "--max-epoch", 1))
    assert Checkpoint(tmp_path / "checkpoint_last.pt").updates == BATCHES


def test_noam_peaks_as_in_table_5(data, tmp_path):
    trainer, _ = trainer_for(
        data, tmp_path, "--encoder-embed-dim", "64", "--lr", "5", "--warmup-updates", "8000"
    )
    rates = [trainer.lr_scheduler.step_update(done) for done in (0, 7999, 31_999)]
    assert rates == pytest.approx([0.00699 / 8000, 0.00699, 0.00699 / 2], rel=1e-3)


@pytest.mark.parametrize("stop", [4, BATCHES, BATCHES + 3])
def test_a_resumed_run_equals_the_unbroken_one(data, tmp_path, stop):
    cli(*training(data, tmp_path / "unbroken", "--max-update", 2 * BATCHES + 4))
    cli(*training(data, tmp_path / "first", "--max-update", stop))
    (tmp_path / "first").rename(tmp_path / "moved")
    for _ in range(2):  # the second time, there is nothing left to do
        cli(*training(data, tmp_path / "moved", "--max-update", 2 * BATCHES + 4))
    assert largest_difference(weights(tmp_path / "unbroken"), weights(tmp_path / "moved")) == 0


def test_a_run_is_not_resumed_as_something_else(data, tmp_path):
    cli(*training(data, tmp_path / "run", "--max-update", 1))
    assert "another model" in refusal(*training(data, tmp_path / "run", "--encoder-layers", 2))
    assert "another model" in refusal(
        *training(data, tmp_path / "run", "--encoder-attention-heads", 4)
    )
    for switch in "--share-all-embeddings", "--space-only", "--rotary-positions":
        assert "another model" in refusal(*training(data, tmp_path / "run", switch))
    other = shutil.copytree(data, tmp_path / "other")
    for kind in "bin", "idx":
        shutil.copy(other / f"test.en-de.de.{kind}", other / f"train.en-de.de.{kind}")
    assert "other data" in refusal(*training(other, tmp_path / "run"))
    assert "not empty" in refusal(*training(data, other))


@pytest.mark.parametrize("failing_write", [1, 2], ids=["the numbered checkpoint", "its copy"])
def test_a_full_disk_leaves_the_last_checkpoint_whole(data, tmp_path, monkeypatch, failing_write):
    cli(*training(data, tmp_path, "--max-update", 2))
    writes = []

    def fsync(descriptor):
        if os.fstat(descriptor).st_size > 10_000:
            writes.append(descriptor)
        if len(writes) == failing_write:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    message = refusal(*training(data, tmp_path, "--max-update", 4, "--save-interval-updates", 1))
    assert re.search("checkpoint.*no space left", message)
    assert Checkpoint(tmp_path / "checkpoint_last.pt").updates == 2
    assert not list(tmp_path.glob("*.partial"))


def test_a_write_that_fails_half_way_is_reported_as_such(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 24, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large.*big\.pt"):
            save_data({"weights": torch.zeros(1 << 23)}, tmp_path / "big.pt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flags", [["--rho", 1e38], ["--lr", 1e42]])
def test_a_nan_stops_the_run_and_leaves_the_last_checkpoint(data, tmp_path, flags):
    cli(*training(data, tmp_path, "--max-update", 2))
    before = (tmp_path / "checkpoint_last.pt").read_bytes()
    assert "NaN" in refusal(*training(data, tmp_path, "--max-update", 3, *flags))
    assert (tmp_path / "checkpoint_last.pt").read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--optimizer adam", "--optimizer rsam"),
        ("--fp16", "--precision bf16"),
        ("--memory-efficient-fp16", "--precision bf16"),
        ("--bf16", "--precision bf16"),
        ("--amp", "--precision bf16"),
        ("--store-ema", "hyper-mt average"),
        ("--use-bmuf", "--ddp-backend"),
        ("--zero-sharding os", "--ddp-backend"),
        ("--ddp-backend fully_sharded", "legacy_ddp"),
        (
            "--arch transformer --adaptive-softmax-cutoff 99",
            "--criterion label_smoothed_cross_entropy",
        ),
        ("--save-dir elsewhere", "--out"),
        ("--rhoo 1", "unknown flag --rhoo"),
        ("--rho -1", "0 or more"),
        ("--rsam-ascent-fraction 0", "above 0"),
        ("--lr-scheduler polynomial_decay", "total_num_update"),
        ("--lr-scheduler cosine --max-update 150", "above --warmup-updates"),
        ("--rho x", "invalid float"),
        ("--lr x", "--lr"),
        ("--adam-betas (0.9,", "betas"),
        ("--encoder-attention-heads 5", "not divisible"),
        ("--workers 0", "1 or more"),
    ],
)
def test_harmful_flags_are_refused_with_a_remedy(data, tmp_path, flags, remedy):
    assert remedy in refusal(*training(data, tmp_path, *flags.split()))


@pytest.mark.parametrize(
    ("gpus", "flags", "workers", "accumulated", "loaders"),
    [
        (0, "", 1, 4, 0),
        (0, "--workers 2", 2, 2, 0),
        (0, "--workers 4", 4, 1, 0),
        (0, "--workers 3 --update-freq 7", 3, 7, 0),
        (1, "", 1, 4, 6),
        (3, "--num-workers 1", 2, 2, 1),
        (8, "", 4, 1, 3),
        (4, "--cpu", 1, 4, 0),
    ],
)
def test_the_update_keeps_its_size(
    data, tmp_path, monkeypatch, gpus, flags, workers, accumulated, loaders
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    places = "--data", data, "--out", tmp_path / "run"
    command = shlex.split(cli("train", "iwslt14", *places, "--dry-run", *flags.split()))
    last_values = dict(itertools.pairwise(command))
    names = "--distributed-world-size", "--update-freq", "--num-workers"
    assert [int(last_values[name]) for name in names] == [workers, accumulated, loaders]
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("recipe", sorted(path.stem for path in CONFIGS.glob("*.toml")))
def test_every_recipe_is_a_valid_command(data, tmp_path, recipe):
    assert cli("train", recipe, "--data", data, "--out", tmp_path, "--dry-run").startswith(
        "fairseq-train "
    )


def test_a_model_that_says_nothing_has_a_bleu_of_0(data, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "hyper_mt.decoding.fast_search.BeamSearch.__call__",
        lambda _, sources, *rest: [[Hypothesis([0], 0, 0)]] * len(sources),
    )
    assert "bleu 0 " in cli(
        "train", "demo", "--data", data, "--out", tmp_path, *TINY, "--max-update", 1
    )


def test_the_working_directory_can_be_the_run_folder(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli(*training(data, ".", "--max-update", 1))
    assert "run.json" in os.listdir()  # noqa: PTH208


def test_logs_and_averaging(data, tmp_path):
    flags = "--max-update 6 --log-interval 2 --save-interval-updates 2 --warmup-updates 3".split()
    printed = cli("train", "demo", "--data", data, "--out", tmp_path, *TINY, *flags)
    logged = {
        tag: EventAccumulator(str(tmp_path / "tensorboard" / tag)).Reload().Tags()["scalars"]
        for tag in ("train_inner", "valid")
    }
    for name in "loss", "sam_loss", "sam_gap", "lr", "gnorm", "radius", "off_manifold", "wps":
        assert name in logged["train_inner"]
        assert f" {name}=" in printed
    assert "bleu" in logged["valid"]
    assert json.loads((tmp_path / "run.json").read_text())["format"] == 2

    assert "3 checkpoint" in refusal("average", tmp_path, "--last", 4)
    cli("average", tmp_path, "--last", 2)
    average, first, second = (weights(tmp_path, name) for name in ("average", "1_4", "1_6"))
    bias, points = "decoder.stack.output.bias", "decoder.stack.output.points"
    torch.testing.assert_close(average[bias], (first[bias] + second[bias]) / 2)
    assert (
        lorentz.drift(average[points]).max()
        < 1e-5
        < 1e-3
        < lorentz.drift((first[points] + second[points]) / 2).max()
    )
