"""Watching a run, and training on after its end."""

import itertools
import os
import pty
import re
import shutil
import subprocess
import termios

import pytest

from hyper_mt.report.record import _scalars
from hyper_mt.runs.recipe import CONFIGS, Recipe
from hyper_mt.runs.run import Run
from tests import toy
from tests.support import ENV, cli, largest_difference, weights

SHORT = "--max-update", 40, "--save-interval-updates", 20, "--log-interval", 10


def test_piped_output_is_plain_lines_to_a_summary(learned, tmp_path):
    printed = cli(*toy.training(learned.data, tmp_path / "run", *SHORT))
    assert not re.search("[\r\x1b]", printed)
    assert re.search(r"update 30 of 40, \d\d:\d\d left", printed)
    assert len(re.findall(r"\| bleu [\d.]+ .*\n(?:.*\| sample \| .+ → .*\n){2}", printed)) == 2
    *_, best, following = printed.splitlines()
    assert re.search(r"checkpoint_best.pt, from update 40; validation loss \d", best)
    for command in following.partition("next: ")[2].split(" && "):
        last = cli(*command.split()[1:])
    assert "BLEU" in last
    assert best.partition(" | ")[2] in (tmp_path / "run" / "train.log").read_text()


def test_a_terminal_gets_a_bar_and_the_log_keeps_everything(learned, tmp_path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = ["hyper-mt", *map(str, toy.training(learned.data, tmp_path / "run", *SHORT))]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=ENV) as process:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):  # the terminal's end
            while True:
                shown += os.read(ours, 4096)
    assert process.returncode == 0
    assert re.search(r"100%\|.+\| update 40 of 40, 00:00 left, loss \d", shown.decode())
    assert re.search(r"update 20, valid: loss [\d.]+, NLL [\d.]+, BLEU \d", shown.decode())
    assert b"train_inner" not in shown
    assert (tmp_path / "run" / "train.log").read_text().count("train_inner") == 4


@pytest.mark.parametrize("name", [path.stem for path in CONFIGS.glob("*.toml")])
def test_every_recipe_validates_by_bleu(name):
    assert Recipe(name).train["eval-bleu"]


def test_a_finished_cosine_goes_on_gently_and_resumes_exactly(learned, tmp_path):
    def train_on(name, *flags):
        longer = "--max-update", 300, "--log-interval", 1, "--disable-validation"
        cli(*toy.training(learned.data, tmp_path / name, *longer, *flags))

    for name in "whole", "interrupted":
        shutil.copytree(learned.run, tmp_path / name)
    train_on("whole")
    run = Run.open(tmp_path / "whole")
    logged = _scalars(run, run.choose_checkpoint("last"), "train_inner")["lr"]
    peak, rates = run.settings["lr"][0], [logged[n] for n in range(toy.UPDATES, 301)]
    assert rates[0] == rates[-1] == 0
    assert 0.1 * peak < max(rates) <= 0.25 * peak * 1.001
    assert max(abs(b - a) for a, b in itertools.pairwise(rates)) < 0.05 * peak

    train_on("interrupted", "--stop-time-hours", 1e-9)
    train_on("interrupted", "--stop-time-hours", 0)
    assert largest_difference(weights(tmp_path / "whole"), weights(tmp_path / "interrupted")) == 0
