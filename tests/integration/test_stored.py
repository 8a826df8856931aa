"""What the first release stored, in format version 1."""

import shutil

import pytest
import torch

from hyper_mt import LinkPredictor
from hyper_mt.runs.recipe import CONFIGS
from tests.integration.test_kg import save
from tests.support import FIXTURES, bleu, cli, largest_difference, training, weights, write_lines

DATA = FIXTURES / "data_v1"


def test_a_data_folder_trains_and_scores(tmp_path):
    cli(*training(DATA, tmp_path, "--max-update", 1))
    assert "checkpoint_last.pt" in cli("evaluate", tmp_path, "--data", DATA, "--beam", 1)


def test_a_finished_run_scores(tmp_path):
    assert (
        bleu("evaluate", shutil.copytree(FIXTURES / "run_v1", tmp_path / "run"), "--data", DATA)
        > 90
    )


@pytest.mark.parametrize("recipe_changes", [[], ["lr = 0.5", "space-only = false"]])
def test_an_unfinished_run_ends_where_that_release_ended_it(tmp_path, recipe_changes):
    run = shutil.copytree(FIXTURES / "unfinished_run_v1", tmp_path / "run")
    base = f'extends = "{CONFIGS}/multi30k.toml"'
    recipe = write_lines(tmp_path / "multi30k.toml", [base, "[train]", *recipe_changes])
    cli("train", recipe, "--data", DATA, "--out", run, "--cpu")
    expected = torch.load(FIXTURES / "unfinished_run_v1.final.pt")
    assert largest_difference(expected, weights(FIXTURES / "unfinished_run_v1")) > 1e-3
    assert largest_difference(expected, weights(run)) < 1e-5
    cli("report", run, "--out", tmp_path / "page.html")


def test_a_graph_run_scores_and_resumes_as_in_that_release(tmp_path):
    run = shutil.copytree(FIXTURES / "graph_run_v1", tmp_path / "run")
    assert LinkPredictor.load(run).evaluate()["mrr"] == pytest.approx(0.104489, abs=1e-6)
    flags = "--batch-size 100 --epochs 20 --dim 8 --validate-every 5 --cpu".split()
    cli("kg", "train", "umls", "--data", save(tmp_path / "graph"), "--out", run, *flags)
    assert LinkPredictor.load(run).evaluate()["mrr"] == pytest.approx(0.125191, abs=1e-3)
