import itertools
import json
import random
import tarfile

import pytest
import torch

from hyper_mt import LinkPredictor
from hyper_mt.data.download import Download
from hyper_mt.geometry import lorentz
from hyper_mt.kg import graph as graphs
from hyper_mt.kg.graph import SPLITS, Answers, Graph
from hyper_mt.kg.model import GraphModel
from hyper_mt.kg.ranking import filtered_ranks
from hyper_mt.kg.settings import GraphSettings
from hyper_mt.kg.training import GraphTrainer
from hyper_mt.runs.storage import load_checkpoint
from tests.support import cli, largest_difference, refusal, relative_error, write_lines

PEOPLE = [(f"person {n}", n % 5) for n in range(40)]
FACTS = [(name, "lives in", f"town {town}") for name, town in PEOPLE] + [
    (a, "neighbour", b)
    for (a, here), (b, there) in itertools.permutations(PEOPLE, 2)
    if here == there
]
random.Random(0).shuffle(FACTS)
TRIPLES = {"train": FACTS[:260], "valid": FACTS[260:290], "test": FACTS[290:]}


def save(folder, **changed):
    folder.mkdir()
    for split, facts in {**TRIPLES, **changed}.items():
        write_lines(folder / f"{split}.txt", map("\t".join, facts))
    return folder


def train(data, out, *flags):
    cli(
        "kg",
        "train",
        "umls",
        "--data",
        data,
        "--out",
        out,
        "--batch-size",
        100,
        "--epochs",
        60,
        "--cpu",
        *flags,
    )
    return load_checkpoint(out / "checkpoint.pt")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kg")
    return folder, train(save(folder / "data"), folder / "run")


def random_model(graph, **settings):
    model = GraphModel(len(graph.entities), len(graph.relations), GraphSettings(**settings))
    for parameter in model.head_bias, model.tail_bias, model.shifts:
        parameter.data.normal_()
    return model


@pytest.mark.parametrize("dim", [5, 32, 50])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-6)])
def test_scores_and_gradients_follow_the_equations(device, dim, dtype, tolerance):
    graph = Graph.of(TRIPLES)
    model, (heads, relations, _) = random_model(graph, dim=dim).double(), graph.both_ways("train").T
    tails, weights = torch.randint(45, (len(heads), 7)), torch.randn(len(heads), 7)
    z = (model.matrices[relations] @ model.points[heads, :, None])[..., 0]
    time, space = z[:, :1].sigmoid() * 3.5 + 1.1, z[:, 1:] + model.shifts[relations, 1:]
    moved = torch.cat([time, space * (time**2 - 1).sqrt() / space.norm(dim=1, keepdim=True)], 1)
    expected = 8 + 2 * lorentz.inner(moved[:, None], model.points[tails])[..., 0]
    expected = expected + model.head_bias[heads, None] + model.tail_bias[tails]
    gradients = torch.autograd.grad(expected, list(model.parameters()), weights.double())
    found = model.to(device, dtype)(heads.to(device), relations.to(device), tails.to(device))
    found.backward(weights.to(found))
    for ours, theirs in zip(
        [found, *(p.grad for p in model.parameters())], [expected, *gradients], strict=True
    ):
        assert relative_error(ours.cpu(), theirs) < tolerance


def test_ranks_are_filtered_and_a_tie_takes_the_mean(device):
    graph = Graph.of(TRIPLES)
    model, facts = random_model(graph).to(device), graph.both_ways("test")
    model.points.data[::2] = model.points.data[0].clone()
    model.tail_bias.data[::2] = 0
    known, expected = set(map(tuple, graph.both_ways(*SPLITS).tolist())), []
    queries = facts[:, :2].T.to(device)
    all_scores = model.against_all(model.queries(*queries), *queries).tolist()
    for (head, relation, tail), scores in zip(facts.tolist(), all_scores, strict=True):
        rivals = [
            score for entity, score in enumerate(scores) if (head, relation, entity) not in known
        ]
        expected.append(
            1 + (sum(s > scores[tail] for s in rivals) + sum(s >= scores[tail] for s in rivals)) / 2
        )
    assert any(rank % 1 for rank in expected)
    assert filtered_ranks(model, facts, Answers(graph, SPLITS)).tolist() == expected


def test_false_tails_are_uniform_over_all_but_the_training_answers():
    graph = Graph.of(TRIPLES)
    heads, relations, tails = next(
        GraphTrainer(graph, GraphSettings(negatives=4000, batch_size=30)).batches(1)
    )
    true = set(map(tuple, graph.both_ways("train").tolist()))
    for head, relation, row in zip(heads.tolist(), relations.tolist(), tails, strict=True):
        allowed = [entity for entity in range(45) if (head, relation, entity) not in true]
        drawn, counts = row[1:].unique(return_counts=True)
        assert (head, relation, row[0].item()) in true
        assert drawn.tolist() == allowed
        assert (counts - 4000 / len(allowed)).abs().max() < 50


def test_held_out_facts_do_not_shape_the_model(trained, tmp_path):
    others = [(head, relation, head) for head, relation, _ in reversed(FACTS[:25])]
    _, original = trained
    new_test = train(save(tmp_path / "test", test=others), tmp_path / "a")
    new_valid = train(save(tmp_path / "valid", valid=others), tmp_path / "b")
    assert largest_difference(new_test["best_model"], original["best_model"]) == 0
    assert new_test["best_mrr"] == original["best_mrr"] != new_valid["best_mrr"]
    assert largest_difference(new_valid["model"], original["model"]) == 0


def test_resuming_is_exact_and_only_for_the_same_experiment(trained, tmp_path):
    folder, unbroken = trained
    train(folder / "data", tmp_path / "run", "--epochs", 7)
    assert (
        largest_difference(train(folder / "data", tmp_path / "run")["model"], unbroken["model"])
        == 0
    )
    command = "kg", "train", "umls", "--out", tmp_path / "run", "--data"
    assert "--batch-size 100" in refusal(*command, folder / "data")
    assert "other data" in refusal(*command, save(tmp_path / "other", test=FACTS[:3]))


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_gpu_learns_and_resumes_exactly(device, tmp_path):
    data = save(tmp_path / "data")
    for name, epochs in ("unbroken", 30), ("resumed", 7), ("resumed", 30):
        flags = "--out", tmp_path / name, "--epochs", epochs, "--batch-size", 100
        cli("kg", "train", "umls", "--data", data, *flags)
    first, second = (load_checkpoint(path) for path in tmp_path.glob("*/checkpoint.pt"))
    assert largest_difference(first["model"], second["model"]) == 0
    assert first["best_mrr"] > 0.5


def test_the_rate_decays_to_the_last_epoch(trained, tmp_path):
    state = train(trained[0] / "data", tmp_path, "--epochs", 4, "--lr", 0.1, "--lr-decay")
    assert state["optimizer"]["param_groups"][0]["lr"] == 0.025


def test_the_command_keeps_freed_tables_for_reuse(trained, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr("hyper_mt.support.memory.reuse_freed_memory", lambda **k: calls.append(k))
    train(trained[0] / "data", tmp_path, "--epochs", 1)
    assert calls == [{"of_any_size": True}]


def test_it_stops_early_and_keeps_the_best_model(trained, tmp_path):
    state = train(
        trained[0] / "data", tmp_path, "--epochs", 500, "--validate-every", 2, "--patience", 3
    )
    assert state["epoch"] == state["best_epoch"] + 6
    assert (
        largest_difference(LinkPredictor.load(tmp_path).model.state_dict(), state["best_model"])
        == 0
    )


def test_evaluate_and_predict(trained):
    run = trained[0] / "run"
    result = json.loads(cli("kg", "evaluate", run, "--json"))
    # Training takes a held-out neighbour for false, so it may rank behind the query's own head.
    assert result["hits@3"] > 0.9
    assert result["hits@1"] < result["mrr"] < result["hits@10"]
    assert sum(
        row["mrr"] * row["triples"] for row in result["by_relation"].values()
    ) == pytest.approx(30 * result["mrr"])
    assert "lives in" in cli("kg", "evaluate", run, "--split", "train")
    assert (
        "town 2  (known: "
        in cli("kg", "predict", run, "--head", "person 7", "--relation", "lives in").splitlines()[0]
    )
    residents = LinkPredictor.load(run).predict(tail="town 2", relation="lives in", top=9)
    assert {c.name for c in residents if c.known} == {name for name, town in PEOPLE if town == 2}
    assert "spellings: neighbour" in refusal(
        "kg", "predict", run, "--tail", "town 2", "--relation", "Neighbor"
    )


def test_a_benchmark_is_downloaded(trained, server, tmp_path, monkeypatch):
    import hashlib

    archive = server[0] / "umls.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(trained[0] / "data", ".")
    checksum = hashlib.md5(archive.read_bytes()).hexdigest()
    monkeypatch.setitem(
        graphs.DOWNLOADS, "umls", Download(f"{server[1]}/umls.tar.gz", f"md5:{checksum}")
    )
    assert "45 entities" in cli("kg", "train", "umls", "--out", tmp_path / "run", "--epochs", 1)


@pytest.mark.parametrize(
    ("name", "entities"), [("WN18RR", 40_943), ("FB15k-237", 14_541), ("umls", 135)]
)
def test_the_real_archives(public_data, name, entities):
    archive = public_data / "kg" / f"{name}.tar.gz"
    assert graphs.DOWNLOADS[name].matches(archive)
    assert len(Graph.read(archive).entities) == entities
