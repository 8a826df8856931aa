"""N-best lists, sampling, ensembles, scoring, looking inside and exporting."""

import collections
import json
import math
import re
import shutil
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from hyper_mt import Translator, use_kernels
from hyper_mt.data.dictionary import EOS, UNK
from hyper_mt.data.text import read_lines
from hyper_mt.decoding.fast_search import BeamSearch
from hyper_mt.errors import UserError
from hyper_mt.geometry import lorentz
from hyper_mt.geometry.points import Points
from tests import toy
from tests.support import cli, fairseq, hypotheses, refusal, run, write_lines

LINES = ["Cat dog bird.", "Rain tree snow hill."]


@pytest.fixture(scope="module")
def runs(learned, tmp_path_factory):
    """Besides the learned run: a flat one of another size, half trained, and a Euclidean one."""
    folder = tmp_path_factory.mktemp("runs")
    short = "--max-update", 60, "--disable-validation"
    cli(
        *toy.training(
            learned.data, folder / "flat", "--curvature", 0, "--encoder-embed-dim", 24, *short
        )
    )
    cli(*toy.training(learned.data, folder / "euclidean", *short, recipe="multi30k_euclidean"))
    return SimpleNamespace(curved=learned.run, flat=folder / "flat", euclidean=folder / "euclidean")


def generated(data, paths, *flags):
    joined = ":".join(str(path / "checkpoint_last.pt") for path in paths)
    return fairseq(
        "generate", data, "--path", joined, "--cpu", "--post-process", "sentencepiece", *flags
    )


@pytest.mark.parametrize("names", ["flat", "curved flat flat", "euclidean", "curved euclidean"])
def test_nbest_lists_and_logprobs_are_fairseqs(learned, runs, names, caplog):
    paths, source = [getattr(runs, name) for name in names.split()], learned.data / "test.en"
    printed = generated(learned.data, paths, "--beam", 3, "--nbest", 3, "--lenpen", 0.5)
    expected = collections.defaultdict(list)
    for number, score, text in re.findall(r"^D-(\d+)\t(\S+)\t(.*)$", printed, re.M):
        expected[int(number)].append((text, pytest.approx(float(score) * math.log(2), abs=2e-3)))
    search = "--nbest", 3, "--json", "--beam", 3, "--lenpen", 0.5
    found = cli("translate", *paths, "--checkpoint", "last", "--input", source, *search)
    found = list(map(json.loads, found.splitlines()))
    assert [[(one["text"], one["score"]) for one in best] for best in found] == [
        expected[n] for n in range(20)
    ]
    assert "general search" not in caplog.text

    printed = generated(learned.data, paths, "--score-reference")
    bits = {int(n): row.split() for n, row in re.findall(r"^P-(\d+)\t(.*)$", printed, re.M)}
    pair = "--source", source, "--target", learned.data / "test.de"
    for n, line in enumerate(cli("logprob", *paths, "--checkpoint", "last", *pair).splitlines()):
        logprob, tokens = line.split("\t")
        assert int(tokens) == len(bits[n])
        assert float(logprob) == pytest.approx(sum(map(float, bits[n])) * math.log(2), abs=5e-3)
    assert n == 19


def test_a_paragraphs_list_begins_with_its_translation_and_adds_up(runs):
    translator, lines = Translator.load(runs.curved), [" ".join(LINES), "", "---", *LINES]
    both, empty, copied, first, second = translator.nbest(lines, 6)
    assert [best[0].text for best in (both, empty, copied)] == translator.translate(
        lines[:3], beam=6
    )
    assert (empty, copied) == ([("", 0, 0)], [("---", 0, 0)])
    pairs = sorted(((a.score + b.score) / 2, a.logprob + b.logprob) for a in first for b in second)
    assert [(one.score, one.logprob) for one in both] == [*map(pytest.approx, pairs[::-1][:6])]
    ((logprob, _),) = translator.logprob(LINES[:1], [first[0].text])
    assert first[0].logprob == pytest.approx(logprob, abs=1e-3)


def test_the_fast_search_scores_any_target_as_the_modules_do(runs):
    models = Translator.load([runs.curved, runs.flat], "last")._models
    targets = [[], [5], [6, EOS, 7], [UNK, 8] * 30, *([n] * (n % 7) for n in range(4, 80))]
    pairs = [([4 + n % 9] * (n % 5) + [EOS], [*ids, EOS]) for n, ids in enumerate(targets)]
    assert isinstance(models.search_for(1), BeamSearch)
    with mock.patch("hyper_mt.transformer.model.Transformer.forward", side_effect=AssertionError):
        found = models.logprobs(pairs)
    with use_kernels(False):
        assert found == pytest.approx(models.logprobs(pairs), rel=1e-4, abs=1e-4)
    with pytest.raises(ValueError, match="a target is"):
        models.logprobs([([EOS], [len(models.target), EOS])])


@pytest.mark.parametrize("kernels", [True, False])
def test_samples_follow_the_models_probabilities_and_the_seed(runs, kernels):
    translator, count = Translator.load(runs.curved), 400
    with use_kernels(kernels):
        (drawn,) = translator.nbest(LINES[:1], count, sample=True, seed=3)
        likeliest = max(drawn, key=lambda one: one.logprob)
        expected = math.exp(likeliest.logprob)
        share = sum(one.text == likeliest.text for one in drawn) / count
        assert 0.1 < expected < 0.9
        assert abs(share - expected) < 4 * math.sqrt(expected * (1 - expected) / count)
        first, again, other = (
            translator.translate(LINES * 9, sample=True, seed=s) for s in (1, 1, 2)
        )
        assert first == again != other
        cold = translator.translate(LINES, sample=True, temperature=0.01)
        assert cold == translator.translate(LINES, beam=1)
    if kernels:
        assert list(translator.stream(LINES * 9, sample=True, lines_at_once=5)) == first


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--nbest 2", "--json"),
        ("--nbest 0 --json", "nbest"),
        ("--nbest 5 --beam 2 --json", "beam"),
        ("--temperature 2", "--sample"),
        ("--seed 2", "--sample"),
        ("--sample --temperature 0", "temperature"),
        ("--sample --beam 3", "beam"),
        ("--device cuda:99", "device"),
        ("--device abacus", "device"),
    ],
)
def test_decoding_that_cannot_be_is_refused(learned, flags, named):
    assert named in refusal(
        "translate", learned.run, "--input", learned.data / "test.en", *flags.split()
    )


def test_what_cannot_be_scored_or_joined_is_refused(runs, tmp_path):
    two, one = write_lines(tmp_path / "two", LINES), write_lines(tmp_path / "one", LINES[:1])
    assert "has 2 lines" in refusal("logprob", runs.curved, "--source", two, "--target", one)
    assert "replace" in refusal(
        "logprob", runs.curved, "--source", one, "--target", one, "--output", one
    )
    with pytest.raises(UserError, match="pair 2 "):
        Translator.load(runs.curved).logprob(LINES, ["Hund", "Hund " * 2000])
    other = toy.prepare(tmp_path, toy.pairs([word[::-1] for word in toy.GERMAN]))
    cli(*toy.training(other, tmp_path / "run", "--max-update", 1, "--disable-validation"))
    assert "vocabularies" in refusal("translate", runs.curved, tmp_path / "run", "--input", one)
    best = runs.curved / "checkpoint_best.pt"
    twin = shutil.copytree(runs.curved, tmp_path / "twin")
    assert "one file" in refusal(
        "translate", runs.curved, twin, "--checkpoint", best, "--input", one
    )


def test_a_gpu_is_chosen_for_a_large_model_and_many_lines(runs, monkeypatch):
    def is_fast(lines, device=None):
        models = Translator.load(runs.curved, device=device)._models
        vars(models)["_general_search"] = "on the GPU"
        return isinstance(models.search_for(lines), BeamSearch)

    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert is_fast(1000)
    monkeypatch.setattr("hyper_mt.decoding.ensemble.GPU_WEIGHTS_PER_THREAD", 1000)
    assert (is_fast(1000), is_fast(1), is_fast(1000, "cpu")) == (False, True, True)


@pytest.mark.parametrize("name", ["curved", "flat", "euclidean"])
def test_points_neighbours_and_their_export_agree(runs, name, tmp_path):
    path = getattr(runs, name)
    cli("export", path, "--format", "vectors", "--side", "target", "--out", tmp_path / "vectors")
    heading, *rows = (line.split(" ") for line in read_lines(tmp_path / "vectors"))
    points = {word: torch.tensor([*map(float, numbers)]).double() for word, *numbers in rows}
    assert heading == [str(len(rows)), str(len(points["▁Hund"]))]
    found = json.loads(
        cli("inspect", path, "--word", "Hund", "--side", "target", "--top", 3, "--json")
    )
    assert found["point"] == pytest.approx(points["▁Hund"].tolist(), abs=1e-5)
    for neighbour in found["neighbours"]:
        x, y = points["▁Hund"], points[neighbour["subword"]]
        distance = (-lorentz.inner(x, y)).acosh() if name == "curved" else (x - y).norm()
        assert 0 < neighbour["distance"] == pytest.approx(distance.item(), abs=1e-4)
    assert found["neighbours"] == sorted(found["neighbours"], key=lambda one: one["distance"])
    sentence = torch.tensor(
        json.loads(cli("inspect", path, "--sentence", LINES[0], "--json"))["point"]
    )
    assert sentence.shape == x.shape
    ball = "export", path, "--format", "vectors", "--space", "poincare", "--out", tmp_path / "ball"
    if name != "curved":
        assert "flat" in refusal(*ball)
        return
    assert lorentz.inner(sentence, sentence).item() == pytest.approx(-1, abs=1e-3)
    cli(*ball)
    (row,) = (
        line.split()[1:] for line in read_lines(tmp_path / "ball") if line.startswith("▁Hund ")
    )
    assert [*map(float, row)] == pytest.approx((x[1:] / (1 + x[0])).tolist(), abs=1e-6)
    assert "exists" in refusal(*ball)


@pytest.mark.parametrize("c", [None, 0.0, 0.5, 1.0])
def test_centring_keeps_distances(c):
    points = Points.at(torch.randn(6, 5).double(), c)
    moved = points.centred_on(points[2])
    torch.testing.assert_close(moved.radii(), points.distances(points[2]))
    torch.testing.assert_close(moved.distances(moved[0]), points.distances(points[0]))


@pytest.mark.parametrize("name", ["curved", "euclidean"])
def test_attention_is_what_fairseq_prints_as_alignment(learned, runs, name):
    path = getattr(runs, name)
    printed = generated(learned.data, [path], "--beam", 4, "--print-alignment", "soft")
    (rows,) = re.findall(r"^A-0\t(.*)$", printed, re.M)
    found = Translator.load(path, "last").attention(next(read_lines(learned.data / "test.en")))
    expected = torch.tensor([[*map(float, row.split(","))] for row in rows.split()])
    assert found.weights.shape[2:] == (len(found.target), len(found.source))
    torch.testing.assert_close(found.weights[-1].mean(0), expected, atol=1e-4, rtol=0)
    assert re.search(r"^A-0\t\d+-\d+", generated(learned.data, [path], "--print-alignment"), re.M)
    assert "</s>" in cli("inspect", path, "--attention", LINES[0], "--translation", "Hund.")


def test_fairseq_can_retain_dropout(learned):
    def scores(*flags):
        printed = generated(learned.data, [learned.run], "--beam", 1, *flags)
        assert len(hypotheses(printed)) == 20
        return re.findall(r"^H-\d+\t(\S+)", printed, re.M)

    assert scores("--seed", 1) == scores("--seed", 2)
    assert scores("--seed", 1, "--retain-dropout") != scores("--seed", 2, "--retain-dropout")


@pytest.mark.parametrize("name", ["flat", "euclidean"])
def test_the_onnx_folder_translates_without_torch(learned, runs, name, tmp_path):
    path = getattr(runs, name)
    cli("export", path, "--format", "onnx", "--out", tmp_path / "onnx")
    source = write_lines(tmp_path / "source", [*read_lines(learned.data / "test.en"), "", "--"])
    barred = "import sys; sys.modules.update(torch=None, hyper_mt=None, onnx=None)"
    script = f"{barred}; import runpy; runpy.run_path('onnx/translate.py', run_name='__main__')"
    found = run(sys.executable, "-c", script, cwd=tmp_path, input=source.read_text()).stdout
    assert found == cli("translate", path, "--input", source, "--beam", 1)
