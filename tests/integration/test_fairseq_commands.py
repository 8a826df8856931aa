"""fairseq's own commands, as real processes."""

import argparse
import importlib
import re
import shutil
import sys

import pytest

from hyper_mt import Translator
from hyper_mt.data.text import read_lines
from tests.support import FIXTURES, ROOT, cli, hypotheses, run, write_lines

PLUGIN = "--user-dir", "hyper_mt"
STORED = FIXTURES / "run_v1"


def test_the_papers_command_then_validate_and_generate_with_an_ensemble(data, tmp_path):
    papers = """--arch hyper_transformer --optimizer rsam --rho 0.05 --lr-scheduler noam --lr 5.0
        --warmup-updates 8000 --max-tokens 10240 --clip-norm 0.5
        --criterion label_smoothed_cross_entropy --label-smoothing 0.1""".split()
    bleu = "--eval-bleu", "--eval-bleu-args", '{"max_len_b": 5}'
    run(
        "fairseq-train",
        data,
        *PLUGIN,
        *papers,
        *bleu,
        "--max-update",
        1,
        "--save-dir",
        tmp_path,
        cwd=ROOT,
    )
    shutil.copy(tmp_path / "checkpoint_last.pt", tmp_path / "first.pt")
    # From another folder, where only the install can provide the plugin.
    resumed = run(
        "fairseq-train",
        data,
        *PLUGIN,
        *papers,
        *bleu,
        "--max-update",
        2,
        "--save-dir",
        ".",
        cwd=tmp_path,
    )
    assert "Warning" not in resumed.stderr
    assert "@ 1 updates)" in resumed.stdout
    validated = run(
        "fairseq-validate",
        data,
        *PLUGIN,
        "--task",
        "translation",
        "--max-tokens",
        10240,
        "--path",
        "checkpoint_last.pt",
        cwd=tmp_path,
    ).stdout
    assert re.findall(r"nll_loss (\S+)", validated) == re.findall(
        r"valid.* nll_loss (\S+)", resumed.stdout
    )
    generate = (
        "fairseq-generate",
        data,
        *PLUGIN,
        "--path",
        "first.pt:checkpoint_last.pt",
        "--max-len-b",
        5,
    )
    assert len(hypotheses(run(*generate, cwd=tmp_path).stdout)) == 20
    assert "--fp16" in run(*generate, "--fp16", cwd=tmp_path, check=False).stderr.splitlines()[-1]


@pytest.mark.parametrize(("beam", "lenpen"), [(1, 1), (4, 0.6), (7, 2)])
def test_the_fast_search_finds_what_fairseq_finds(tmp_path, beam, lenpen):
    # Scrambled sentences too, on which the model is unsure and the search has work to do.
    lines = list(read_lines(FIXTURES / "run_v1.en"))
    lines += [" ".join(line.split()[::-1]) for line in lines] + ["dog"]
    printed = run(
        *(
            "fairseq-interactive",
            STORED,
            *PLUGIN,
            "--path",
            STORED / "checkpoint_best.pt",
            "-s",
            "en",
            "-t",
            "de",
        ),
        *("--bpe", "sentencepiece", "--sentencepiece-model", STORED / "sentencepiece.model"),
        *("--beam", beam, "--lenpen", lenpen, "--buffer-size", 100, "--batch-size", 30),
        *("--input", write_lines(tmp_path / "input", lines)),
    ).stdout
    assert Translator.load(STORED).translate(lines, beam, lenpen, split=False) == hypotheses(
        printed
    )


def test_the_plugin_may_be_imported_before_fairseq_looks_for_it(tmp_path, monkeypatch):
    from fairseq import utils

    importlib.import_module("hyper_mt.plugin")
    monkeypatch.chdir(tmp_path)
    utils.import_user_module(argparse.Namespace(user_dir="hyper_mt"))
    with pytest.raises(FileNotFoundError):
        utils.import_user_module(argparse.Namespace(user_dir="another_plugin"))


def test_a_euclidean_recipe_trains_with_sam_and_translates(data, tmp_path):
    sizes = [
        f"{side}-{flag}"
        for side in ("encoder", "decoder")
        for flag in ("embed-dim = 16", "ffn-embed-dim = 16", "layers = 1")
    ]
    settings = [
        'arch = "transformer"',
        'optimizer = "rsam"',
        "lr = 0.01",
        "max-tokens = 512",
        "max-update = 40",
        "num-workers = 0",
    ]
    recipe = write_lines(tmp_path / "euclidean.toml", ["[train]", *settings, *sizes])
    cli("train", recipe, "--data", data, "--out", tmp_path / "run")
    generate = (
        "fairseq-generate",
        data,
        *PLUGIN,
        "--path",
        tmp_path / "run/checkpoint_best.pt",
        "--beam",
        4,
    )
    expected = hypotheses(run(*generate, "--post-process", "sentencepiece").stdout)
    assert Translator.load(tmp_path / "run").translate(read_lines(data / "test.en")) == expected


def test_a_built_wheel_works_away_from_the_checkout(data, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT,
        source,
        ignore=shutil.ignore_patterns(".*", "__pycache__", "work", "build", "*.egg-info"),
    )
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        tmp_path / "site",
        source,
    )
    shutil.rmtree(source)
    command = (
        sys.executable,
        "-m",
        "hyper_mt",
        "train",
        "wmt14_d128",
        "--data",
        data,
        "--out",
        "run",
        "--dry-run",
    )
    printed = run(*command, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "site")}).stdout
    assert f"--user-dir {tmp_path}/site/hyper_mt" in printed
    assert (tmp_path / "site/hyper_mt/py.typed").exists()
    assert (tmp_path / "site/hyper_mt/configs/kg/umls.toml").exists()
