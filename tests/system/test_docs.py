"""The manual's examples, run as written."""

import dataclasses
import gzip
import re
import shlex
import shutil
import sys

import pytest

from hyper_mt import Translator
from hyper_mt.data.synthetic import generate
from hyper_mt.runs.recipe import Recipe
from tests import toy
from tests.integration.test_kg import save
from tests.support import ROOT, TINY, cli, fairseq, refusal, run, write_lines


def blocks(page, language):
    text = "".join((ROOT / f"docs/{name}.md").read_text(encoding="utf-8") for name in page.split())
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("page", ["corpus translating python", "graphs", "optimizer", "layers"])
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "pairs.tsv", map("\t".join, generate(300)))
    save(tmp_path / "graph")
    for line in "".join(blocks(page, "sh")).splitlines():
        cli(*shlex.split(line)[1:])
    examples = [example for example in blocks(page, "python") if not example.startswith("# ")]
    assert examples
    for example in examples:
        exec(example, {})


def test_the_classifier_is_short_and_compiles_whole():
    (example,) = blocks("layers", "python")
    assert len(example.splitlines()) < 30
    compiled = 'model = torch.compile(Classifier(20, 2), fullgraph=True, backend="aot_eager")'
    edited, count = re.subn("^model = .*", compiled, example, flags=re.M)
    assert count == 1
    exec(edited, {})


def test_the_walk_through(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pairs = generate(900)
    write_lines(
        tmp_path / "tatoeba.tsv",
        (f"{n}\t{s}\t{n + 1}\t{t}" for n, (s, t) in enumerate(pairs[:600])),
    )
    write_lines(tmp_path / "own.tsv", map("\t".join, pairs[600:]))
    for line in "".join(blocks("tutorial", "sh")).splitlines():
        arguments = shlex.split(line.replace("size 4000", "size 300"))[1:]
        cli(*arguments, *([*toy.SHAPE, *toy.SCHEDULE] if arguments[0] == "train" else []))
    english = "".join(f"{source}\n" for source, _ in pairs[:5])
    found = run(sys.executable, "translator/translate.py", input=english).stdout
    assert found.splitlines() == Translator.load("tuned").translate(english.splitlines(), beam=1)


def test_the_example_recipe(tmp_path):
    recipe = Recipe(str(write_lines(tmp_path / "mine.toml", blocks("runs", "toml"))))
    assert (recipe.train["dropout"], recipe.decode["beam"]) == (0.2, 5)


def test_every_flag_of_the_plugin_is_documented():
    from hyper_mt.plugin import model, optimizer

    text = (ROOT / "docs" / "flags.md").read_text(encoding="utf-8")
    for config in model.HyperTransformerConfig, optimizer.RiemannianSAMConfig:
        flags = [field.name for field in dataclasses.fields(config) if "help" in field.metadata]
        assert [flag for flag in flags if f"`--{flag.replace('_', '-')}`" not in text] == []


def test_a_shell_recipe_runs_to_a_score_and_then_skips_what_is_finished(tmp_path):

    pairs, letters = generate(120), str.maketrans("0123456789", "aeioubdklm")
    for name, part in (
        ("train", pairs[:100]),
        ("val", pairs[100:110]),
        ("test_2016_flickr", pairs[110:]),
    ):
        for side, language in enumerate(("en", "de")):
            # Made-up words, so that there are 4,000 subwords to learn.
            lines = [
                " ".join(
                    [pair[side], *(str(7919 * (n * 40 + k)).translate(letters) for k in range(40))]
                )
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
    used = "average" if "the average is now the default" in first else "best"
    assert first.splitlines()[-3].endswith(f"by checkpoint_{used}.pt")
    assert first.splitlines()[-3:] == second.splitlines()[-3:]
    assert results == {path: path.stat().st_mtime_ns for path in work.rglob("*checkpoint*")}


def test_a_block_and_a_score_of_ones_own_from_training_to_the_report(learned, tmp_path):
    """In processes of their own, which the plugins do not outlive."""
    shutil.copytree(learned.data, tmp_path / "data")
    for example in blocks("extending", "python"):
        assert len(example.splitlines()) < 40
        path = tmp_path / example.split()[1]
        path.parent.mkdir()
        path.write_text(example)
    short = " ".join(map(str, [*toy.SHAPE, *toy.SCHEDULE]))
    script = re.sub(
        r"^hyper-mt train .*", rf"\g<0> {short}", "".join(blocks("extending", "sh")), flags=re.M
    )
    result = run("bash", "-ec", script, cwd=tmp_path)
    rows = re.findall(r"^\| runs?\S* \| 1 \| (\d+)", result.stdout, re.M)
    assert [int(bleu) > 60 for bleu in rows] == [True] * 3
    assert result.stderr.count("general search") == 1
    assert "macaron" in refusal("evaluate", tmp_path / "run-macaron", "--data", learned.data)


def test_the_readmes_fairseq_line_and_its_hydra_form_go_on_to_a_score(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(data, "data-bin")
    line, *rest = blocks("../README", "sh")[-1].replace("\\\n", "").splitlines()
    assert "--max-update" in line
    fairseq("train", *shlex.split(line)[1:], *TINY, "--max-update", 2, "--cpu")
    assert "BLEU" in [cli(*shlex.split(command)[1:]) for command in rest][-1]

    write_lines(tmp_path / "lorentz.yaml", blocks("fairseq", "yaml"))
    (hydra,) = (block for block in blocks("fairseq", "sh") if "hydra" in block)
    shutil.rmtree("checkpoints")
    run("bash", "-ec", hydra.strip() + " optimization.max_update=1")
    assert "BLEU" in cli(*shlex.split(rest[-1])[1:], "--beam", 1)
