"""A run never loses work, and never passes for another."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

from hyper_mt.runs.checkpoint import Checkpoint
from hyper_mt.support.caches import cache_folder
from tests import toy
from tests.support import (
    ENV,
    bleu,
    cli,
    complaints,
    contents,
    largest_difference,
    refusal,
    run,
    training,
    weights,
    write_lines,
)


@pytest.fixture
def mine(learned, tmp_path):
    """A copy of the toy run."""
    return shutil.copytree(learned.run, tmp_path / "run")


def rewrite(path, change):
    state = Checkpoint(path).state
    change(state)
    torch.save(state, path)


def test_weights_are_only_replaced_by_their_own_continuation(learned, mine, tmp_path):
    cli(*toy.training(learned.data, tmp_path / "other", "--max-update", 21))
    other, longer = tmp_path / "other/checkpoint_last.pt", ("--max-update", toy.UPDATES + 1)
    early = next(mine.glob("checkpoint_*_40.pt"))

    def assert_refused(*flags):
        before = contents(mine)
        assert "would replace" in refusal(*toy.training(learned.data, mine, *longer, *flags))
        assert contents(mine) == before

    assert_refused("--restore-file", other)
    assert_refused("--restore-file", early)
    assert_refused("--reset-optimizer")
    latest = (mine / "checkpoint_last.pt").rename(mine / "checkpoint_kept.pt")
    assert_refused()
    assert_refused("--finetune-from-model", other)
    assert "no checkpoint" in refusal(
        *toy.training(learned.data, mine, "--restore-file", "typo.pt")
    )
    cli(*toy.training(learned.data, mine, *longer, "--restore-file", latest))
    assert Checkpoint(mine / "checkpoint_last.pt").updates == toy.UPDATES + 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--dropout 0.3", "finished, with --dropout 0.05, not 0.3"),
        ("--seed 2", "finished"),
        ("--max-update 50", "finished"),
        ("--encoder-attention-heads 4", "another model"),
        ("--max-source-positions 99", "another model"),
        ("--max-update 999 --optimizer rsam", "begun with --optimizer riemannian_adam"),
        ("--max-update 999 --max-tokens 3", "below the longest train sentence"),
        ("--max-update 999 --max-tokens-valid 3", "below the longest valid sentence"),
        ("--max-update 999 --adam-eps -1", "0 or more"),
        ("--max-update 999 -s de", "other direction"),
    ],
)
def test_a_refused_command_changes_nothing(learned, mine, flags, cause):
    before = contents(mine)
    assert cause in refusal(*toy.training(learned.data, mine, *flags.split()))
    assert contents(mine) == before


def test_a_finished_run_is_left_alone_and_a_refused_one_is_never_made(learned, mine, tmp_path):
    before = contents(mine)
    assert "finished already" in complaints(*toy.training(learned.data, mine))
    refusal("train", "wmt14", "--data", learned.data, "--out", mine, "--cpu")
    assert contents(mine) == before
    refusal(*toy.training(learned.data, tmp_path / "new/run", "--max-tokens", 3))
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("base", ["demo", "multi30k_euclidean"])
def test_a_run_keeps_its_settings_when_its_recipe_changes(data, tmp_path, base):
    def recipe(*lines):
        schedule = 'lr-scheduler = "noam"', "max-update = 2"
        return write_lines(
            tmp_path / "mine.toml", [f'extends = "{base}"', "[train]", *schedule, *lines]
        )

    cli(*training(data, tmp_path / "unbroken", "--max-update", 4, "--seed", 5, recipe=recipe()))
    cli(*training(data, tmp_path / "run", "--seed", 5, recipe=recipe()))
    changed = recipe("lr = 0.5", "dropout = 0.4", "[decode]", "beam = 9")
    assert "finished, with" in refusal(*training(data, tmp_path / "run", recipe=changed))
    bare = "train", changed, "--data", data, "--out", tmp_path / "run", "--cpu", "--max-update", 4
    assert "keeps its own settings" in complaints(*bare)
    assert "finished already" in complaints(*bare)
    assert largest_difference(weights(tmp_path / "unbroken"), weights(tmp_path / "run")) == 0
    stored = json.loads((tmp_path / "run/run.json").read_text())
    assert (stored["decode"]["beam"], stored["settings"]["seed"]) == (4, 5)


def test_a_changed_flag_is_recorded_and_reported(learned, mine, tmp_path):
    cli(*toy.training(learned.data, mine, "--max-update", toy.UPDATES + 2, "--dropout", 0.3))
    change = {"update": toy.UPDATES, "flag": "--dropout", "from": 0.05, "to": 0.3}
    assert change in json.loads((mine / "run.json").read_text())["changes"]
    cli("report", mine, "--out", tmp_path / "page.html")
    assert f"--dropout 0.05 → 0.3 at update {toy.UPDATES}" in (tmp_path / "page.html").read_text()


def test_resuming_runs_nothing_from_the_run(learned, mine, tmp_path):
    code = f"__import__('os').mkdir({str(tmp_path / 'sprung')!r})"
    rewrite(mine / "checkpoint_last.pt", lambda s: s["cfg"]["optimization"].update(lr=code))
    assert "more than a value" in refusal(*toy.training(learned.data, mine))
    assert not (tmp_path / "sprung").exists()


def test_the_opposite_direction(learned, tmp_path):
    cli(*toy.training(learned.data, tmp_path / "back", "-s", "de", "-t", "en"))
    assert bleu("evaluate", tmp_path / "back", "--data", learned.data) > 60
    assert "finished already" in complaints(*toy.training(learned.data, tmp_path / "back"))
    foreign = "--checkpoint", tmp_path / "back/checkpoint_best.pt"
    assert "translates de-en" in refusal("evaluate", learned.run, "--data", learned.data, *foreign)
    assert "holds en-de" in refusal(*toy.training(learned.data, tmp_path / "x", "-s", "fr"))


def test_weights_of_another_vocabulary_or_wiring_are_refused(learned, tmp_path):
    other = shutil.copytree(learned.data, tmp_path / "data")
    for path in other.glob("dict.*"):
        write_lines(path, path.read_text().splitlines()[::-1])
    brief, source = ("--max-update", 21), ("--input", learned.data / "test.en")
    stray = shutil.copy(learned.run / "checkpoint_best.pt", tmp_path / "stray.pt")
    for name, data, flags, cause in (
        ("words", other, [], "another vocabulary"),
        ("heads", learned.data, ["--encoder-attention-heads", 4], "another model"),
    ):
        command = toy.training(data, tmp_path / name, *brief, *flags)
        assert cause in refusal(*command, "--finetune-from-model", stray)
        cli(*command)
        foreign = tmp_path / name / "checkpoint_last.pt"
        assert cause in refusal("translate", learned.run, "--checkpoint", foreign, *source)


def test_fine_tuning_is_two_commands(learned, tmp_path):
    splits = toy.write_corpus(tmp_path / "text", toy.pairs()[:100])
    cli("prepare", *splits, "--vocab-from", learned.run, "--out", tmp_path / "data")
    start = "--finetune-from-model", learned.run / "checkpoint_best.pt"
    cli(
        *toy.training(
            tmp_path / "data", tmp_path / "tuned", *start, "--max-update", 21, "--lr", 1e-4
        )
    )
    assert bleu("evaluate", tmp_path / "tuned", "--data", tmp_path / "data") > 60


def test_an_average_is_the_default_only_if_it_is_no_worse(learned, mine, tmp_path):
    def used():
        return json.loads(cli("evaluate", mine, "--data", learned.data, "--json"))[0]["checkpoint"]

    cli(*toy.training(learned.data, tmp_path / "other", "--max-update", 40, "--seed", 2))
    shutil.copy(tmp_path / "other/checkpoint_last.pt", next(mine.glob("checkpoint_*_40.pt")))
    for path in mine.glob("checkpoint_*_1[26]0.pt"):
        path.unlink()
    assert "stays the default" in cli("average", mine)
    assert used() == "checkpoint_best.pt"
    shutil.copy(mine / "checkpoint_last.pt", mine / "checkpoint_best.pt")
    assert "now the default" in cli("average", mine, "--last", 1)
    assert used() == "checkpoint_average.pt"
    cli(*toy.training(learned.data, mine, "--max-update", toy.UPDATES + 1))
    assert used() == "checkpoint_best.pt"


def test_a_run_that_learned_nothing_says_so_wherever_it_is_used(learned, tmp_path):
    assert "collapsed" not in (learned.run / "train.log").read_text()
    assert "collapsed" in cli(*toy.training(learned.data, tmp_path, "--max-update", 60, "--lr", 3))
    command = "evaluate", tmp_path, "--data", learned.data, "--checkpoint", "last"
    assert "--lr" in complaints(*command, "--beam", 1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s: s["model"]["decoder.stack.output.bias"].fill_(torch.nan), "NaN"),
        (lambda s: s["model"].update(huge=torch.zeros(1).expand(10**6, 10**6)), "absurdly large"),
        (lambda s: s["cfg"]["model"].update(encoder_layers=10**9), "encoder_layers"),
        (lambda s: s["cfg"]["model"].update(max_source_positions=10**12), "positions"),
        (lambda s: s["cfg"]["model"].update(encoder_ffn_embed_dim=10**10), "embed_dim"),
    ],
)
def test_an_impossible_checkpoint_is_refused(learned, mine, change, cause):
    rewrite(mine / "checkpoint_best.pt", change)
    assert cause in refusal("evaluate", mine, "--data", learned.data)


@pytest.mark.parametrize(
    "damage",
    [
        {"decode": {}},
        {"decode": {"beam": "4", "lenpen": 1}},
        {"score": []},
        {"target": "../x"},
        {"changes": [1]},
    ],
)
def test_a_damaged_manifest_is_named(learned, mine, damage):
    manifest = mine / "run.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), **damage}))
    assert "run.json is damaged" in refusal("evaluate", mine, "--data", learned.data)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train.space-onyl = false", "unknown flag --space-onyl"),
        ("decode.beam = 0", "beam"),
        ("decode.lenpen = -1000", "lenpen"),
        ('score.tokenize = "13"', "unknown tokenizer"),
        ("batches_per_update = 0", "1 or more"),
    ],
)
def test_a_bad_recipe_is_refused_before_training(data, tmp_path, text, cause):
    recipe = write_lines(tmp_path / "mine.toml", ['extends = "multi30k"', text])
    assert cause in refusal("train", recipe, "--data", data, "--out", tmp_path / "run", "--dry-run")


@pytest.mark.parametrize("lines_read", [0, 1])
def test_a_closed_pipe_is_no_success_without_the_work(data, tmp_path, lines_read):
    command = ["hyper-mt", *map(str, training(data, tmp_path, "--max-update", 2))]
    with subprocess.Popen(
        command, env=ENV, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        for _ in range(lines_read):
            process.stdout.readline()
        process.stdout.close()
        assert b"Traceback" not in process.stderr.read()
    assert (process.returncode, (tmp_path / "checkpoint_last.pt").exists()) == [
        (141, False),
        (0, True),
    ][lines_read]


def test_nothing_needs_a_writable_run_or_home(learned, mine, tmp_path, monkeypatch):
    """Files stand in the way, as permissions would not stop root."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(write_lines(tmp_path / "home", [])))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    shutil.rmtree(mine / "translations", ignore_errors=True)
    write_lines(mine / "translations", [])
    assert bleu("evaluate", mine, "--data", learned.data) > 60
    assert cache_folder() == tmp_path / f"hyper_mt-{os.getuid()}"
    assert len(list(cache_folder().glob("test.*"))) == 1


FORKING = """
import multiprocessing, sys, torch
def work(run):
    from hyper_mt import Translator
    return Translator.load(run).translate(["Cat dog bird."] * 200, beam=2)[0]
torch.ones(1 << 22).exp()
expected = [work(run) for run in sys.argv[1:]]
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map_async(work, sys.argv[1:]).get(60) == expected
"""


def test_a_forked_pool_may_load_translators(learned, tmp_path):
    cli(*toy.training(learned.data, tmp_path, "--max-update", 30, recipe="multi30k_euclidean"))
    run(sys.executable, "-c", FORKING, learned.run, tmp_path, env={"OMP_NUM_THREADS": "2"})
