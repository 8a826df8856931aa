"""`hyper-mt report`."""

import base64
import html.parser
import json
import shutil
import statistics
from xml.etree import ElementTree

import pytest
import torch

from hyper_mt.data.text import read_lines
from hyper_mt.report.cells import Spread
from hyper_mt.report.formats import FORMATS
from hyper_mt.runs.storage import load_checkpoint
from tests.support import FIXTURES, TINY, bleu, cli, refusal, write_lines

MARKUP = '<img src=x onerror="alert(1)">$\\x$&amp;|'


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.rows, self.in_cell = set(), [], [], False
        self.text = path.read_text(encoding="utf-8")
        self.feed(self.text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell &= tag not in ("td", "th")

    def handle_data(self, text):
        if self.in_cell:
            self.rows[-1][-1] += text

    def row(self, label):
        return next(row[1:] for row in self.rows if row[0] == label)

    def pictures(self):
        """The text in each, which must be an SVG within the page."""
        svgs = (a.removeprefix("data:image/svg+xml;base64,") for a in self.addresses)
        trees = (ElementTree.fromstring(base64.b64decode(svg, validate=True)) for svg in svgs)
        return [" ".join(tree.itertext()) for tree in trees]


@pytest.fixture(scope="module")
def runs(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    schedule = "--max-update 60 --warmup-updates 5 --log-interval 10 --lr 0.03".split()
    for name, recipe, seed in (
        ("lorentz-1", "multi30k", 1),
        ("lorentz-2", "multi30k", 2),
        ("flat", "multi30k_euclidean", 2),
    ):
        cli(
            "train",
            recipe,
            "--data",
            data,
            "--out",
            folder / name,
            *TINY,
            *schedule,
            "--seed",
            seed,
        )
    return folder


def test_seeds_share_a_row_and_scores_are_evaluates(runs, data, tmp_path):
    folders = [runs / name for name in ("lorentz-1", "flat", "lorentz-2")]
    printed = cli("report", *folders, "--out", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    first, flat, second = (
        json.loads(cli("evaluate", f, "--data", data, "--json"))[0] for f in folders
    )
    chrfs = first["chrf"], second["chrf"]
    assert first["chrf"] != second["chrf"]
    spread = f"{statistics.fmean(chrfs):.2f} ± {statistics.stdev(chrfs):.2f}"
    assert page.row("lorentz-*")[0:3:2] == ["2", spread]
    assert f"| {spread} |" in printed.splitlines()[2]

    outputs = second["name"], flat["name"]  # the baseline's run with the same seed
    _, paired = json.loads(cli("score", "--ref", data / "test.de", *outputs, "--json"))
    assert [
        "flat",
        "2",
        "checkpoint_best.pt",
        "60",
        f"{flat['bleu']:.2f}",
        f"{paired['bleu_p_value']:.3f}",
    ] in [row[:6] for row in page.rows]
    assert page.row("--arch") == ["hyper_transformer", "transformer"]
    assert not {"--seed", "--save-dir", "--max-update"} & {row[0] for row in page.rows}
    assert page.row("Reference") == [next(read_lines(data / "test.de"))]
    curves, sharpness, attention, _, disks, radii, _, _ = page.pictures()
    assert "Validation NLL" in curves
    assert "Validation BLEU" in curves
    assert "random direction" in sharpness
    assert "Layer 1" in attention
    assert len(disks.split()) > 20
    assert "Radius against frequency" in radii


def test_runs_on_other_data_are_scored_on_one_folder(runs, learned, tmp_path):
    folders = runs / "lorentz-1", shutil.copytree(learned.run, tmp_path / "toy")
    report = "report", *folders, "--out", tmp_path / "page.html"
    assert "--data" in refusal(*report)
    report += ("--data", learned.data)
    rows = json.loads(cli(*report, "--json"))
    expected = [bleu("evaluate", folder, "--data", learned.data) for folder in folders]
    assert [row["bleu"] for row in rows] == pytest.approx(expected)
    assert expected[0] < 10 < expected[1]
    assert [row["bleu_std"] for row in rows] == [None, None]


def test_a_table_keeps_its_numbers_and_its_text_in_each_format():
    table = [["Runs", "BLEU", "Parameters"], ["=a_b,%", Spread([1.0, 2.0], 1), 1234]]
    assert FORMATS["csv"](table) == f'runs,bleu,bleu_std,parameters\n"\'=a_b,%",1.5,{0.5**0.5},1234'
    assert r"=a\_b,\% & 1.5 $\pm$ 0.7 & 1,234 \\" in FORMATS["latex"](table).splitlines()


def test_users_text_stays_text(runs, data, tmp_path):
    run, moved = tmp_path / MARKUP, shutil.copytree(data, tmp_path / "data")
    shutil.copytree(runs / "lorentz-1", run)
    for language in "en", "de":
        write_lines(moved / f"test.{language}", [f"</td><script>{MARKUP}"])
    word = MARKUP.replace(" ", "")
    entries = list(read_lines(data / "dict.de.txt"))
    write_lines(run / "dict.de.txt", [f"{word}{n} 99999" for n in range(len(entries))])
    state = load_checkpoint(run / "checkpoint_best.pt")
    del state["hyper_mt"]["vocabulary"]
    torch.save(state, run / "checkpoint_best.pt")
    printed = cli("report", run, "--data", moved, "--out", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert "script" not in page.tags
    assert page.row("Reference") == [f"</td><script>{MARKUP}"]
    assert page.row(MARKUP)[0] == "1"
    assert any(word[:12] in picture for picture in page.pictures())
    assert "&amp;\\| |" in printed


def test_a_run_without_its_data_or_logs_shows_what_it_can(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FIXTURES / "run_v1", "run")
    cli("report", "run")
    page = Page(tmp_path / "report.html")
    assert page.row("run")[:2] == ["1", "–"]
    assert len(page.pictures()) == 2
    assert "--out" in refusal("report", "run")


def test_mistakes_get_one_line_and_leave_the_page(runs, data, tmp_path):
    out = "--out", write_lines(tmp_path / "page.html", ["earlier"])
    assert "not a run folder" in refusal("report", data, *out)
    assert "none of the runs" in refusal("report", FIXTURES / "run_v1", *["--data", data] * 2, *out)

    run = shutil.copytree(runs / "lorentz-1", tmp_path / "run")
    write_lines(run / "dict.de.txt", ["cut short"])
    assert "dict.de.txt is damaged" in refusal("report", run, *out)
    state = load_checkpoint(run / "checkpoint_best.pt")
    torch.save({**state, "cfg": {}}, run / "checkpoint_best.pt")
    assert "lacks the settings" in refusal("report", run, *out)

    other = shutil.copytree(data, tmp_path / "other")
    for kind in "bin", "idx":
        shutil.copy(other / f"test.en-de.de.{kind}", other / f"valid.en-de.de.{kind}")
    shutil.copy(other / "valid.de", other / "test.de")
    cli("train", "demo", "--data", other, "--out", tmp_path / "apart", *TINY, "--max-update", 1)
    assert "another test set" in refusal("report", runs / "flat", tmp_path / "apart", *out)
    (other / "test.de").unlink()
    assert "another --split" in refusal("report", tmp_path / "apart", *out)
    assert out[1].read_text() == "earlier\n"
