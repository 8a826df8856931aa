"""`translate` and `score`, with the stored run of format version 1."""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import unicodedata

import pytest
import torch

from hyper_mt import Translator
from hyper_mt.data.text import read_lines
from hyper_mt.runs.storage import load_checkpoint
from tests.support import ENV, FIXTURES, cli, refusal, run, training, write_lines

STORED = FIXTURES / "run_v1"
ENGLISH, GERMAN = (list(read_lines(FIXTURES / f"run_v1.{language}")) for language in ("en", "de"))


@pytest.fixture(scope="module")
def translator():
    return Translator.load(STORED)


@pytest.fixture
def copied(tmp_path):
    return shutil.copytree(STORED, tmp_path / "run")


def test_format_version_1_still_translates_the_same(tmp_path):
    torch.set_num_threads(2)
    cli("translate", STORED, "--input", FIXTURES / "run_v1.en", "--output", tmp_path / "out")
    assert list(read_lines(tmp_path / "out")) == GERMAN


def test_one_line_for_each_line(translator):
    spaced = ENGLISH[0].replace(" ", "\t\u2028\x85\x0c\r", 1)
    lines = [
        "",
        spaced,
        " \t",
        "語 🙂 </s>",
        unicodedata.normalize("NFD", "bär"),
        "bär",
        ENGLISH[1],
    ]
    found = translator.translate(lines)
    assert (found[:3], found[4], found[6:]) == (["", GERMAN[0], ""], found[5], [GERMAN[1]])
    assert translator.translate([]) == []
    assert translator.translate([""]) == [""]
    with pytest.raises(TypeError):
        translator.translate("one string")


def test_a_long_line_is_translated_in_pieces(translator):
    assert translator.translate([" ".join(ENGLISH * 4)]) == [" ".join(GERMAN * 4)]
    assert all(translator.translate(["dog " * 1100, "q" * 1100], beam=1))


def test_it_streams(translator):
    assert next(translator.stream(itertools.cycle(ENGLISH), lines_at_once=10)) == GERMAN[0]


def test_a_closed_pipe_ends_it_quietly(tmp_path):
    source = write_lines(tmp_path / "in", ENGLISH * 300)
    command = ["hyper-mt", "translate", STORED, "--input", source]
    with subprocess.Popen(
        command, env=ENV, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout.readline().decode() == GERMAN[0] + "\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_failure_leaves_earlier_results_alone(tmp_path):
    source, output = tmp_path / "in", write_lines(tmp_path / "out", ["earlier"])
    source.write_bytes(b"dog\n" * 1500 + b"\xff\n")
    assert "line 1501" in refusal("translate", STORED, "--input", source, "--output", output)
    assert "replace the input" in refusal(
        "translate", STORED, "--input", output, "--output", output
    )
    assert (output.read_text(), len(list(tmp_path.iterdir()))) == ("earlier\n", 2)


def test_a_moses_run_takes_and_gives_raw_text(copied):
    manifest = json.loads((copied / "run.json").read_text())
    (copied / "run.json").write_text(json.dumps({**manifest, "moses": True}))
    translator = Translator.load(copied)
    assert translator.translate(ENGLISH, tokenized=True) == GERMAN
    assert translator.translate(["THE DOG SEES A CAT."]) == translator.translate(
        ["the dog sees a cat ."], tokenized=True
    )


def test_mistakes_get_one_line(copied, tmp_path):
    source = "--input", FIXTURES / "run_v1.en"
    assert "not a run folder" in refusal("translate", tmp_path, *source)
    assert "no such file" in refusal("translate", copied, "--input", tmp_path / "missing")
    assert "beam" in refusal("translate", copied, *source, "--beam", 0)
    assert "unrecognized" in refusal("translate", copied, "--bean", 1)
    os.truncate(copied / "checkpoint_best.pt", 1000)
    assert "checkpoint_best.pt is damaged" in refusal("translate", copied, *source)
    (copied / "run.json").write_text('{"format": 3}')
    assert "upgrade" in refusal("translate", copied, *source)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_in_a_run_folder_is_executed(copied, tmp_path):
    sprung, checkpoint = tmp_path / "sprung", copied / "checkpoint_best.pt"
    code = f"__import__('os').mkdir({str(sprung)!r})"
    write_lines(copied / "__init__.py", [code])
    state = load_checkpoint(checkpoint)
    state["cfg"]["common"]["user_dir"] = str(copied)
    state["cfg"]["optimizer"]["adam_betas"] = code
    torch.save(state, checkpoint)
    assert Translator.load(copied).translate(ENGLISH[:1]) == GERMAN[:1]

    stock = argparse.Namespace(
        _name="transformer", adaptive_softmax_cutoff=code, encoder_layers=1, decoder_layers=1
    )
    for change in {"cfg": {"model": stock}}, {"args": Trap(str(sprung))}:
        torch.save({**state, **change}, checkpoint)
        refusal("translate", copied, "--input", FIXTURES / "run_v1.en")
    assert not sprung.exists()


def test_score(tmp_path):
    reference = write_lines(tmp_path / "reference", GERMAN)
    worse = write_lines(tmp_path / "worse", [line.lower() for line in GERMAN])
    first, second, third = json.loads(
        cli("score", "--ref", reference, worse, reference, worse, "--json")
    )
    assert (
        first["bleu"]
        == third["bleu"]
        < 60
        < second["bleu"]
        == pytest.approx(second["chrf"])
        == pytest.approx(100)
    )
    assert first["bleu_p_value"] is None
    assert second["bleu_p_value"] < 0.01
    assert "BLEU 100.00  nrefs:1|case:lc|eff:no|tok:none" in cli(
        "score", "--ref", reference, worse, "--lowercase", "--tokenize", "none"
    )
    assert f"has 3 lines but the reference has {len(GERMAN)}" in refusal(
        "score", "--ref", reference, write_lines(worse, "abc")
    )


def test_names_are_printed_in_any_locale(tmp_path):
    file = write_lines(tmp_path / "größe", GERMAN)
    assert (
        "größe"
        in run("hyper-mt", "score", "--ref", file, file, env={"PYTHONIOENCODING": "ascii"}).stdout
    )


def test_score_gives_sacrebleus_published_values(public_data):
    folder = public_data / "wmt17_outputs"
    expected = dict(line.split("\t") for line in read_lines(folder / "expected_bleu.tsv"))
    scores = json.loads(
        cli(
            "score",
            "--ref",
            folder / "reference.de",
            *(folder / name for name in expected),
            "--json",
        )
    )
    assert [round(score["bleu"], 2) for score in scores] == list(map(float, expected.values()))


@pytest.mark.parametrize("use", ["import hyper_mt.plugin", "hyper_mt.Translator.load(sys.argv[1])"])
def test_using_fairseq_leaves_the_programs_logging_alone(data, tmp_path, use):
    cli(*training(data, tmp_path, "--max-update", 1, recipe="multi30k_euclidean"))
    program = (
        f"import logging, sys, hyper_mt; {use}; print(logging.root.level, logging.root.handlers)"
    )
    assert run(sys.executable, "-c", program, tmp_path).stdout == "30 []\n"


def test_compiling_is_quiet_under_fairseqs_own_debug_logging():
    program = "import fairseq, hyper_mt.ops.cpu.matrix, numba; numba.njit(lambda: 1)()"
    log = run(sys.executable, "-c", program).stderr
    assert "numba" not in log and "filelock" not in log
