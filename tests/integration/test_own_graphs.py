"""Graphs as users have them, and what they do with the runs."""

import csv
import json
import random
import shutil

import pytest
import torch

from hyper_mt import LinkPredictor
from hyper_mt.data.text import read_lines
from hyper_mt.errors import UserError
from hyper_mt.geometry import lorentz
from hyper_mt.kg.graph import Answers, Graph
from hyper_mt.kg.model import GraphModel
from hyper_mt.kg.settings import GraphSettings
from hyper_mt.kg.training import GraphTrainer, train
from hyper_mt.ops.lift import lift
from tests.support import cli, complaints, refusal, write_lines

EVERY = [(f"é {h}", f"r{r}", f"é {t}") for h in range(20) for r in range(3) for t in range(20)]
FACTS = random.Random(0).sample(EVERY, 200)
SPLITS = {"train": FACTS[40:], "valid": FACTS[:20], "test": FACTS[20:40]}


def save(folder, splits=SPLITS, line="{0}\t{1}\t{2}", headers=(), suffix=".txt"):
    folder.mkdir(parents=True)
    for (name, facts), header in zip(splits.items(), [*headers, "", "", ""], strict=False):
        write_lines(folder / f"{name}{suffix}", [header, *(line.format(*fact) for fact in facts)])
    return folder


def training(data, out, *flags):
    return (
        "kg",
        "train",
        "umls",
        "--cpu",
        "--epochs",
        2,
        "--dim",
        8,
        "--data",
        data,
        "--out",
        out,
        *flags,
    )


@pytest.mark.parametrize(
    ("line", "headers"),
    [
        ("{0},{2},{1}", ["Source,Target,Type"] * 3),
        ("{0}\t{2}\t{1}", ["source\ttarget\tinteraction"]),
        ("{0}\t{1}\t{2}", ["s\tp\to"] * 3),
        ("7;{2};{0};;{1}", ["Weight;To;From;Note;Edge type"] * 3),
        ("\t{0}\t{1}\t{2}", []),
        ("0\t{0}\t{1}\t{2}", ["\thead\trelation\ttail"] * 3),
        ('"{0}"\t"{1}"\t{2}', []),
    ],
)
def test_a_header_says_which_column_is_which(tmp_path, line, headers):
    found = Graph.read(save(tmp_path / "graph", SPLITS, line, headers, ".csv"))
    assert found.fingerprint() == Graph.of(SPLITS).fingerprint()


def test_a_header_with_two_relations_is_refused(tmp_path):
    with pytest.raises(UserError, match="Type and Label"):
        Graph.read(save(tmp_path / "g", SPLITS, "{0},{2},x,{1}", ["Source,Target,Type,Label"]))


def test_one_spelling_is_one_entity_in_all_files(tmp_path):
    splits = {
        "train": [('"Echoes"', "by", '"Odd Bob" Miller'), ('"Echoes"', "is", "folk")],
        "valid": [("folk", "by", '"Echoes"')],
        "test": [("folk", "is", '"Echoes"')],
    }
    assert Graph.read(save(tmp_path / "g", splits)).entities == [
        '"Echoes"',
        '"Odd Bob" Miller',
        "folk",
    ]


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_may_have_a_top_folder_and_an_encoding(tmp_path, kind):
    for file in save(tmp_path / "all" / "my graph").iterdir():
        file.write_bytes(file.read_text("utf-8").encode("utf-16"))
    save(tmp_path / "all" / "__MACOSX" / "my graph")
    archive = tmp_path / shutil.make_archive(tmp_path / "graph", kind, tmp_path / "all")
    assert Graph.read(archive, "utf-16").fingerprint() == Graph.of(SPLITS).fingerprint()
    with pytest.raises(UserError, match="--encoding"):
        Graph.read(archive)
    archive.write_bytes(archive.read_bytes()[:300])
    with pytest.raises(UserError, match="cut short"):
        Graph.read(archive, "utf-16")


def test_one_file_is_split_by_the_seed_with_every_name_in_training(tmp_path):
    lines = [*map("\t".join, FACTS), *(f"rare {n}\tonce {n}\té 1" for n in range(100))]
    graph = Graph.read(write_lines(tmp_path / "all.tsv", lines))
    train_facts, valid, test = graph.splits.values()
    assert (len(train_facts), len(valid), len(test)) == (240, 30, 30)
    assert len(train_facts[:, ::2].unique()) == len(graph.entities)
    assert len(train_facts[:, 1].unique()) == len(graph.relations)
    reordered = write_lines(tmp_path / "reordered.tsv", lines[::-1])
    assert graph.fingerprint() == Graph.read(reordered).fingerprint()
    assert graph.fingerprint() != Graph.read(reordered, seed=2).fingerprint()


def test_held_out_facts_leave_training_unless_a_run_began_with_them(tmp_path):
    data = save(tmp_path / "graph", {**SPLITS, "train": FACTS[15:]})
    assert "dropped 25 " in complaints(*training(data, tmp_path / "new"))
    assert (
        LinkPredictor.load(tmp_path / "new").graph.fingerprint() == Graph.of(SPLITS).fingerprint()
    )
    train(Graph.read(data), GraphSettings.from_recipe("umls", epochs=1, dim=8), tmp_path / "old")
    assert "too high" in complaints(*training(data, tmp_path / "old"))


@pytest.mark.parametrize("c", [0.0, 0.4, 1.0])
def test_a_score_falls_with_the_squared_distance_at_any_curvature(c):
    model = GraphModel(9, 2, GraphSettings(dim=6, curvature=-c, self_score=True))
    model.self_scores.data.normal_()
    heads, relations, tails = torch.arange(4), torch.arange(4), torch.arange(9).expand(4, 9)
    z = (model.matrices @ lorentz.project(model.points[:4])[..., None])[..., 0]
    moved = lorentz.project(lift(z, 3.5), None, c)
    distances = lorentz.squared_length(moved[:, None] - model.points, c)[..., 0]
    expected = 6 - distances + torch.eye(4, 9) * model.self_scores[:, None]
    queries = model.queries(heads, relations)
    ranked = model.against_all(queries, heads, relations) + model.offsets(heads, queries)
    for found in model(heads, relations, tails), ranked:
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_the_head_is_a_false_tail_unless_training_makes_it_true():
    graph = Graph.of(SPLITS)
    ((heads, relations, tails),) = GraphTrainer(graph, GraphSettings(self_score=True)).batches(1)
    rows, answers = Answers(graph, ["train"]).of(torch.stack([heads, relations], 1))
    is_true = torch.isin(torch.arange(len(heads)), rows[answers == heads[rows]])
    assert is_true.any()
    assert torch.equal(tails[:, -1] == heads, ~is_true)


def test_one_shard_is_normalised_sam_and_several_are_not():
    def points(**settings):
        trainer = GraphTrainer(Graph.of(SPLITS), GraphSettings(rho=5.0, clip_norm=0, **settings))
        trainer.run_epoch(1)
        return trainer.model.points

    whole = points(rsam_normalize=True)
    assert torch.equal(points(rsam_shard_tokens=1000), whole)
    assert not torch.allclose(points(rsam_shard_tokens=80), whole, atol=1e-4)


def test_runs_are_queried_exported_and_compared(tmp_path):
    data, runs = save(tmp_path / "graph"), [tmp_path / name for name in ("=run1", "=run2", "flat")]
    for path, flags in zip(runs, (["--seed", 1], ["--seed", 2], ["--curvature", 0]), strict=True):
        cli(*training(data, path, *flags))
    predictor = LinkPredictor.load(runs[0])
    queries = write_lines(tmp_path / "queries", ["é 1\tr0\t?", "?\tr2\té 3"])
    asking = "kg", "predict", runs[0], "--queries", queries, "--top", 3
    found = list(map(json.loads, cli(*asking, "--json").splitlines()))
    alone = (
        predictor.predict(head="é 1", relation="r0", top=3),
        predictor.predict(tail="é 3", relation="r2", top=3),
    )
    assert found == [[pytest.approx(vars(one), abs=1e-4) for one in best] for best in alone]
    assert cli(*asking).splitlines()[3].split("\t")[:4] == ["2", alone[1][0].name, "r2", "é 3"]
    write_lines(queries, ["é 1\tr0\t?", "é 1\tr0\té 2"])
    assert "line 2" in refusal(*asking)

    cli("export", runs[0], "--format", "vectors", "--out", tmp_path / "vectors")
    heading, first, *_ = map(str.split, read_lines(tmp_path / "vectors"))
    assert (heading, first[0]) == (["20", "8"], "é_0")
    assert [*map(float, first[1:])] == pytest.approx(predictor.model.points[0].tolist())

    report = "report", *runs, "--out", tmp_path / "report.html"
    seeds, flat = json.loads(cli(*report, "--json"))
    each = [LinkPredictor.load(path).evaluate()["mrr"] for path in runs]
    assert (seeds["mrr"], flat["mrr"]) == pytest.approx(((each[0] + each[1]) / 2, each[2]))
    page = (tmp_path / "report.html").read_text()
    assert page.count("<img") == 5
    assert all(text in page for text in ("<td>r2</td>", "--curvature"))
    assert next(csv.DictReader(cli(*report, "--format", "csv").splitlines()))["runs"] == "'=run*"


def test_after_an_identity_start_every_relation_keeps_a_heads_direction():
    model = GraphModel(9, 2, GraphSettings(dim=6, identity_start=True))
    queries = model.queries(torch.arange(4), torch.arange(4))
    cosines = torch.cosine_similarity(queries[:, 1:], model.points[:4, 1:])
    torch.testing.assert_close(cosines, torch.ones(4))


def test_bias_decay_shrinks_the_biases_alone_at_the_decayed_rate(tmp_path):
    graph, states = Graph.read(save(tmp_path / "graph")), []
    for decay in 0.0, 2.0:
        settings = GraphSettings(bias_decay=decay, lr=0.1, lr_decay=True, epochs=2, batch_size=9999)
        trainer = GraphTrainer(graph, settings)
        for bias in trainer.model.head_bias, trainer.model.tail_bias:
            bias.data.fill_(1)
        trainer.run_epoch(2)
        states.append(trainer.model.state_dict())
    for name, plain in states[0].items():
        torch.testing.assert_close(states[1][name], plain - 0.1 * ("bias" in name))


def test_a_run_older_than_a_setting_resumes_with_a_recipe_that_now_has_it(tmp_path):
    command = "kg", "train", "wn18rr_best", "--cpu", "--data", save(tmp_path / "graph")
    command += "--out", tmp_path / "run", "--no-lr-decay", "--epochs"
    cli(*command, 1, "--no-self-score", "--max-norm", 0.7)
    manifest = json.loads((tmp_path / "run" / "kg.json").read_text())
    del manifest["settings"]["self_score"]
    (tmp_path / "run" / "kg.json").write_text(json.dumps(manifest))
    for epochs in 2, 3:
        assert f"epoch {epochs} " in complaints(*command, epochs)
    assert "--self-score" in refusal(*command, 4, "--self-score")
