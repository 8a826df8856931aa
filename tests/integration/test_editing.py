"""What a researcher edits is what trains, validates and translates."""

import copy
import shutil

import pytest
import torch
from torch import nn

from hyper_mt import Translator, use_kernels
from hyper_mt.data.text import read_lines
from hyper_mt.decoding.trained import Trained
from hyper_mt.nn import FeedForward, LorentzOutput
from hyper_mt.ops.attention import lorentz_score
from hyper_mt.ops.lift import lift
from hyper_mt.runs.run import Run
from hyper_mt.transformer.layers import DecoderLayer
from hyper_mt.transformer.model import Decoder, Encoder, Transformer
from tests import toy
from tests.support import (
    NO_DROPOUT,
    bleu,
    cli,
    complaints,
    edit,
    fairseq,
    hypotheses,
    trainer_for,
    with_gpu_kernels,
    write_lines,
)

NORMED = "x / x.norm(dim=-1, keepdim=True)"
# The function, a part of its source, what that becomes, and what the edit costs.
EDITS = {
    "lift's gate": (lift, "z[..., :1])", "z[..., :1] - 2)", {"lorentz_linear", "search"}),
    "gelu": (FeedForward.__init__, "nn.ReLU()", "nn.GELU()", {"search"}),
    "score": (lorentz_score, "return scale", "return -scale", {"attend", "search"}),
    "no residual": (FeedForward.forward, ", residual=x", "", set()),
    "output": (LorentzOutput.forward, "self.points", "-self.points", set()),
    "final norm": (Encoder.forward, "Encoded(x,", f"Encoded({NORMED},", {"search"}),
    "layer twice": (Decoder.forward, "in self.layers", "in [*self.layers] * 2", set()),
    "other order": (
        DecoderLayer.forward,
        "self_attention(x,",
        "self_attention(self.feed_forward(x),",
        set(),
    ),
    "temperature": (
        Transformer.forward,
        "self.encoder(source)))",
        "self.encoder(source))).roll(1, -1)",
        {"search", "steps"},
    ),
    "positions mixed": (
        DecoderLayer.forward,
        "feed_forward(x)",
        "feed_forward(x + x[..., :1, :] / 2)",
        {"search", "steps", "packing"},
    ),
}
SHOWN = {
    "lorentz_linear": "lorentz_linear has been edited",
    "attend": "attend has been edited",
    "search": "general search",
    "steps": "each step runs all of it",
}
STEPS = 5


@torch.no_grad()
def exact_results(path, batch):
    """The loss and each sentence's first greedy ids, by the definitions in float64."""
    run = Run.open(path)
    model = copy.deepcopy(Trained(run, run.choose_checkpoint()).network).double()
    source, previous = batch["net_input"]["src_tokens"], batch["net_input"]["prev_output_tokens"]
    with use_kernels(False):
        logits = model(source, previous)
        nll = nn.functional.cross_entropy(logits.mT, batch["target"], ignore_index=1).item()
        prefix = previous[:, :1]
        for step in range(STEPS):
            logits = model(source, prefix)[:, -1]
            logits[:, 1 : 2 + (step == 0)] = -torch.inf
            prefix = torch.cat([prefix, logits.argmax(1, keepdim=True)], 1)
    return nll / torch.tensor(2.0).log().item(), [
        row[: [*row, 2].index(2)] for row in prefix[:, 1:].tolist()
    ]


@pytest.fixture(scope="module")
def unsure(learned, tmp_path_factory):
    """A run that has not finished learning, whose translations show a small edit."""
    out = tmp_path_factory.mktemp("unsure")
    cli(
        *toy.training(
            learned.data,
            out,
            "--max-update",
            50,
            "--max-target-positions",
            32,
            "--max-source-positions",
            32,
        )
    )
    return out


@pytest.mark.parametrize("name", EDITS)
def test_every_path_follows_an_edit(learned, unsure, tmp_path, monkeypatch, caplog, name):
    *change, costs = EDITS[name]
    flags = (
        *toy.SIZES,
        *NO_DROPOUT,
        "--dropout",
        0,
        "--max-target-positions",
        32,
        "--max-source-positions",
        32,
    )
    flags += "--eval-bleu", "--eval-bleu-args", '{"beam": 1}'
    weights = torch.load(unsure / "checkpoint_best.pt")["model"]

    def trainer(device="cpu"):
        made, _ = trainer_for(learned.data, tmp_path, *flags, device=device, recipe="multi30k")
        made.get_model().load_state_dict(dict(weights))
        made.task.load_dataset("test")
        return made

    dataset = trainer().task.dataset("test")
    batch = dataset.collater([dataset[n] for n in range(len(dataset))])
    before = exact_results(unsure, batch)
    edit(monkeypatch, *change)
    nll, expected = exact_results(unsure, batch)
    assert abs(nll - before[0]) > 0.01
    assert expected != before[1]

    on_cpu = trainer()
    task, model = on_cpu.task, on_cpu.get_model().eval()
    assert model.abilities.packs == ("packing" not in costs)
    validated = task._search(task.sequence_generator, batch, model)
    assert [[n for n in ids[:STEPS] if n != 2] for ids in validated] == expected
    assert on_cpu.train_step([batch])["nll_loss"] == pytest.approx(nll, abs=2e-3)
    assert {cost for cost, line in SHOWN.items() if line in caplog.text} == costs - {"packing"}

    in_order = [expected[n] for n in batch["id"].argsort()]
    texts = [task._dictionary.spell(ids).rstrip("\ufffd") for ids in in_order]
    translated = Translator.load(unsure).translate(read_lines(learned.data / "test.en"), beam=1)
    generate = (
        "generate",
        learned.data,
        "--user-dir",
        "hyper_mt",
        "--path",
        unsure / "checkpoint_best.pt",
    )
    generated = hypotheses(fairseq(*generate, "--beam", 1, "--cpu", "--num-workers", 0))
    assert [line[: len(text)] for line, text in zip(translated, texts, strict=True)] == texts
    symbols = [task.tgt_dict.string(ids).split() for ids in in_order]
    assert [
        line.split()[: len(own)] for line, own in zip(generated, symbols, strict=True)
    ] == symbols

    if not torch.cuda.is_available():
        pytest.importorskip("triton", "3.7")
        monkeypatch.setattr("hyper_mt.ops.backends._is_on_suitable_gpu", lambda _: True)
    graphed = trainer("cuda" if torch.cuda.is_available() else "cpu")
    assert hasattr(graphed.task, "graphed_steps") == ("packing" not in costs)
    assert graphed.train_step([batch])["nll_loss"] == pytest.approx(nll, abs=2e-3)
    for own, other in zip(graphed.get_model().parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(own.grad.cpu(), other.grad, atol=2e-4, rtol=0)


def test_results_know_their_code(learned, tmp_path, monkeypatch):
    base, unscored = (
        shutil.copytree(learned.run, tmp_path / name) for name in ("base", "unscored")
    )
    shutil.rmtree(unscored / "translations", ignore_errors=True)
    before = bleu("evaluate", base, "--data", learned.data)
    edit(monkeypatch, *EDITS["no residual"][:3])
    assert "trained by other code" in complaints(
        "evaluate", base, "--data", learned.data, "--beam", 1
    )
    assert bleu("evaluate", base, "--data", learned.data) < before - 20

    cli(*toy.training(learned.data, tmp_path / "edited", "--seed", 2))
    table = cli("report", base, tmp_path / "edited", "--out", tmp_path / "page.html")
    assert f"| base | 1 | {before:.2f} |" in table
    assert "| edited | 1 |" in table
    assert "| unscored | 1 | – |" in cli("report", unscored, "--out", tmp_path / "page.html")


def test_an_edit_that_only_training_sees_is_not_pooled_either(learned, tmp_path, monkeypatch):
    def train(name, seed, *lines):
        write_lines(tmp_path / "mine/optimizer.py", lines)
        cli(*toy.training(learned.data, tmp_path / name, "--max-update", 21, "--seed", seed))
        return tmp_path / name

    (tmp_path / "mine").mkdir()
    monkeypatch.setattr(
        "hyper_mt.plugin.trainer.run_keeper.imported_user_dirs", [tmp_path / "mine"]
    )
    runs = (
        train("a1", 1, "RATE = 1"),
        train("a2", 2, '"""Why."""', "RATE = 1  # so"),
        train("b3", 3, "RATE = 2"),
    )
    table = cli("report", *runs, "--out", tmp_path / "page.html")
    assert [row.split(" | ")[1] for row in table.splitlines()[2:]] == ["2", "1"]


def test_one_switch_turns_off_every_kernel(learned, tmp_path, monkeypatch):
    source = "--input", learned.data / "test.en"
    expected, translator = cli("translate", learned.run, *source), Translator.load(learned.run)
    for name in "hyper_mt.ops.dispatch.backend_for", "hyper_mt.decoding.fast_search.search":
        monkeypatch.setattr(name, None)
    assert cli("translate", learned.run, *source, "--kernels", "off") == expected
    with use_kernels(False):
        assert translator.translate(read_lines(source[1])) == expected.splitlines()
    generate = (
        "generate",
        learned.data,
        "--user-dir",
        "hyper_mt",
        "--path",
        learned.run / "checkpoint_best.pt",
    )
    printed = fairseq(
        *generate,
        "--kernels",
        "off",
        "--beam",
        4,
        "--post-process",
        "sentencepiece",
        "--cpu",
        "--num-workers",
        0,
    )
    assert hypotheses(printed) == expected.splitlines()
    flags = "--max-update", 21, "--eval-bleu", "--kernels", "off"
    assert "by --kernels off" in cli(*toy.training(learned.data, tmp_path, *flags))


@pytest.mark.parametrize("habit", ["value", "chance", "annealing"])
@with_gpu_kernels
def test_a_graph_does_not_freeze_what_python_decides(
    data, tmp_path, monkeypatch, kernel_device, habit
):
    factor = {
        "value": "x.sum().item()",
        "chance": "__import__('random').random()",
        "annealing": "1",
    }
    edit(monkeypatch, FeedForward.forward, "residual=x", f"residual=x + 0 * {factor[habit]}")
    trainer, batch = trainer_for(data, tmp_path, device=kernel_device)
    assert hasattr(trainer.task, "graphed_steps") == (habit == "annealing")
    if steps := getattr(trainer.task, "graphed_steps", None):
        for rate, is_captured in (0.1, True), (0.2, False):
            trainer.get_model().network.encoder.embed.linear.dropout = rate
            trainer.train_step([batch(range(1))])
            assert (steps.compute != steps._compute) == is_captured
