"""The folders that fairseq's own commands write."""

import io
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import sacrebleu
import sentencepiece
import torch
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from hyper_mt import Translator
from hyper_mt.data import moses
from hyper_mt.data.text import read_lines
from hyper_mt.runs.checkpoint import Checkpoint
from tests import toy
from tests.support import bleu, cli, contents, fairseq, hypotheses, refusal, write_lines

RAW = toy.pairs()
TOKENIZED = [
    (moses.tokenize(english, "en"), moses.tokenize(german, "de")) for english, german in RAW
]
FLAGS = """--user-dir hyper_mt --arch hyper_transformer --optimizer rsam --lr-scheduler cosine
    --lr 0.012 --point-lr-scale 8 --space-only --rotary-positions --init-gain 4 --max-radius 1
    --criterion label_smoothed_cross_entropy --label-smoothing 0.1 --clip-norm 0.5 --num-workers 0
    --no-epoch-checkpoints""".split()


def learn(kind, path):
    """Write the subword model, and return its function from a line to subwords."""
    lines = [line for pair in TOKENIZED for line in pair]
    if kind == "codes":
        codes = io.StringIO()
        learn_bpe(io.StringIO("\n".join(lines)), codes, 40)
        path.write_text(codes.getvalue())
        return BPE(codes).process_line
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=file,
            model_type="bpe",
            vocab_size=75,
            minloglevel=2,
        )
    model = sentencepiece.SentencePieceProcessor(str(path))
    return lambda line: " ".join(model.encode(line, out_type=str))


@pytest.fixture(scope="module", params=["codes", "sentencepiece"])
def plain(request, tmp_path_factory):
    """BPE codes with two dictionaries, or sentencepiece with one."""
    folder, is_bpe = tmp_path_factory.mktemp(request.param), request.param == "codes"
    cut = learn(request.param, folder / "model")
    splits = toy.write_corpus(folder, [tuple(map(cut, pair)) for pair in TOKENIZED])
    splits = [f"{x}pref" if isinstance(x, str) else x for x in splits]
    joined = [] if is_bpe else ["--joined-dictionary"]
    fairseq("preprocess", "-s", "en", "-t", "de", *splits, *joined, "--destdir", folder / "bin")
    fairseq(
        "train", folder / "bin", *FLAGS, *toy.SHAPE, *toy.SCHEDULE, "--save-dir", folder / "saved"
    )
    return SimpleNamespace(
        data=folder / "bin",
        saved=folder / "saved",
        model=folder / "model",
        flag="--bpe-codes" if is_bpe else "--sentencepiece-model",
        marker="subword_nmt" if is_bpe else "sentencepiece",
    )


@pytest.fixture
def bare(plain, tmp_path):
    """As the first release and fairseq alone leave it: nothing but checkpoints, without notes."""
    for path in plain.saved.glob("*.pt"):
        state = Checkpoint(path).state
        del state["hyper_mt"]
        state["cfg"]["task"]["data"] = "moved"
        (tmp_path / "bare").mkdir(exist_ok=True)
        torch.save(state, tmp_path / "bare" / path.name)
    return tmp_path / "bare"


def test_the_score_is_that_of_fairseq_generates_text(plain, tmp_path):
    saved = shutil.copytree(plain.saved, tmp_path / "saved")
    cli("average", saved, "--last", 2)
    early = next(saved.glob("checkpoint_*_40.pt"))
    for checkpoint in early, saved / "checkpoint_average.pt":
        printed = fairseq(
            "generate",
            plain.data,
            "--user-dir",
            "hyper_mt",
            "--path",
            checkpoint,
            "--post-process",
            plain.marker,
            "--cpu",
            "--num-workers",
            0,
        )
        references = [[german for _, german in TOKENIZED[:20]]]
        expected = sacrebleu.corpus_bleu(hypotheses(printed), references, tokenize="none").score
        found = bleu("evaluate", saved, "--data", plain.data, "--checkpoint", checkpoint)
        assert found == pytest.approx(expected)
    assert found > 60


def test_translating_names_the_flag_for_the_subword_model(plain, tmp_path):
    source = "--input", write_lines(tmp_path / "in", [TOKENIZED[0][0], RAW[0][0]])
    assert plain.flag in refusal("translate", plain.saved, *source)
    wrong = write_lines(tmp_path / "wrong", ["#version: 0.2", "x y"])
    assert str(wrong) in refusal("translate", plain.saved, *source, plain.flag, wrong)
    printed = cli("translate", plain.saved, *source, plain.flag, plain.model)
    assert printed.splitlines() == [TOKENIZED[0][1], RAW[0][1].lower()]


def test_a_folder_of_checkpoints_alone_needs_its_data(plain, bare, tmp_path):
    assert "--data" in refusal("average", bare)
    cli("average", bare, "--last", 2, "--data", plain.data)
    assert bleu("evaluate", bare, "--data", plain.data) > 60
    assert re.search(
        r"\| bare \| 1 \| \d\d",
        cli("report", bare, "--data", plain.data, "--out", tmp_path / "page"),
    )
    model = {plain.flag[2:].replace("-", "_"): plain.model}
    translator = Translator.load(bare, data=plain.data, **model)
    assert translator.translate([TOKENIZED[0][0]]) == [TOKENIZED[0][1]]
    cli(
        "train",
        "multi30k",
        "--data",
        plain.data,
        "--out",
        bare,
        "--cpu",
        "--max-update",
        toy.UPDATES + 1,
    )
    assert Translator.load(bare, **model).translate([TOKENIZED[0][0]]) == [TOKENIZED[0][1]]


def test_a_recipe_trains_on_a_preprocessed_folder(plain, tmp_path):
    flags = "--max-update", 21, "--eval-bleu-args", '{"beam": 1}'
    if plain.marker == "subword_nmt":
        assert "one vocabulary" in refusal(*toy.training(plain.data, tmp_path, *flags))
    printed = cli(*toy.training(plain.data, tmp_path, *flags, "-s", "de", recipe="demo"))
    assert "| bleu " in printed
    path = cli("evaluate", tmp_path, "--data", plain.data, "--beam", 1).split(", by")[0]
    assert path.endswith(".en")
    assert not re.search("@@|▁", " ".join(read_lines(Path(path))))


def test_fairseq_train_keeps_the_run_as_the_command_does(plain, tmp_path):
    saved = shutil.copytree(plain.saved, tmp_path / "saved")
    command = "train", plain.data, *FLAGS, *toy.SHAPE, *toy.SCHEDULE, "--save-dir", saved
    before = contents(saved)
    fairseq(*command)
    with pytest.raises(SystemExit, match="has finished, with --dropout"):
        fairseq(*command, "--dropout", 0.2)
    assert contents(saved) == before
    (saved / "checkpoint_last.pt").unlink()
    with pytest.raises(SystemExit, match="would replace"):
        fairseq(*command)


def test_a_run_without_the_plugin_is_left_alone(data, tmp_path):
    from fairseq.trainer import Trainer

    stock = "--arch transformer --optimizer adam --lr 0.001 --max-update 1 --num-workers 0".split()
    fairseq("train", data, "--user-dir", "hyper_mt", *stock, *toy.SHAPE, "--save-dir", tmp_path)
    checkpoint = Checkpoint(tmp_path / "checkpoint_last.pt")
    assert (checkpoint.notes, {path.suffix for path in tmp_path.iterdir()}) == ({}, {".pt"})
    assert "num_shards" not in checkpoint.state["extra_state"]["train_iterator"]
    assert Trainer.train_step.__module__ == "fairseq.trainer"
    assert "checkpoint_best.pt" in cli("evaluate", tmp_path, "--data", data, "--beam", 1)
