"""The manual's examples, run as written."""

import dataclasses
import gzip
import re
import shlex

import pytest

from hyper_mt.data.synthetic import generate
from hyper_mt.runs.recipe import Recipe
from tests.integration.test_kg import save
from tests.support import ROOT, TINY, cli, run, write_lines


def blocks(page, language):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("page", ["corpus", "graphs", "optimizer"])
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "pairs.tsv", map("\t".join, generate(300)))
    save(tmp_path / "graph")
    for line in "".join(blocks(page, "sh")).splitlines():
        cli(*shlex.split(line)[1:])
    assert blocks(page, "python")
    for example in blocks(page, "python"):
        exec(example, {})


def test_the_example_recipe(tmp_path):
    recipe = Recipe(str(write_lines(tmp_path / "mine.toml", blocks("corpus", "toml"))))
    assert (recipe.train["dropout"], recipe.decode["beam"]) == (0.2, 5)


def test_every_flag_of_the_plugin_is_documented():
    from hyper_mt.plugin import model, optimizer

    text = (ROOT / "docs" / "flags.md").read_text(encoding="utf-8")
    for config in model.HyperTransformerConfig, optimizer.RiemannianSAMConfig:
        flags = [field.name for field in dataclasses.fields(config) if "help" in field.metadata]
        assert [flag for flag in flags if f"`--{flag.replace('_', '-')}`" not in text] == []


def test_a_shell_recipe_runs_to_a_score_and_then_skips_what_is_finished(tmp_path):

    pairs = generate(120)
    for name, part in (
        ("train", pairs[:100]),
        ("val", pairs[100:110]),
        ("test_2016_flickr", pairs[110:]),
    ):
        for side, language in enumerate(("en", "de")):
            # Numbers, so that there are 4,000 subwords to learn.
            lines = [
                " ".join([pair[side], *(str(7919 * (n * 40 + k)) for k in range(40))])
                for n, pair in enumerate(part)
            ]
            (tmp_path / f"{name}.{language}.gz").write_bytes(
                gzip.compress("\n".join(lines).encode())
            )
    work = tmp_path / "my work"
    command = (
        ROOT / "scripts" / "multi30k.sh",
        *TINY,
        "--max-update",
        2,
        "--save-interval-updates",
        1,
    )
    environment = {"WORK": str(work), "ARCHIVES": str(tmp_path), "STAND_IN": "1"}
    first = run(*command, env=environment).stdout
    results = {path: path.stat().st_mtime_ns for path in work.rglob("*checkpoint*")}
    second = run(*command, env=environment).stdout
    assert "checkpoint_average" in first.splitlines()[-3]
    assert first.splitlines()[-3:] == second.splitlines()[-3:]
    assert results == {path: path.stat().st_mtime_ns for path in work.rglob("*checkpoint*")}
