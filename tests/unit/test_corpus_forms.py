"""A parallel corpus in the forms that people have it in."""

import bz2
import csv
import io
import json
import lzma
import zipfile
from xml.sax.saxutils import escape

import pytest

from hyper_mt.data.parallel import read_pairs
from hyper_mt.errors import UserError
from tests.support import write_lines

LANGUAGES = "en", "de"
PAIRS = [
    ("When it rains, we stay at home.", "Wenn es regnet, bleiben wir zu Hause."),
    ("Nobody had seen the keys & the map.", "Niemand hatte die Schlüssel & die Karte gesehen."),
    ("It was late; they left anyway.", "Es war spät; sie gingen trotzdem."),
]
QUOTING = [*PAIRS, ('"Stay," she said.', '"Bleib", sagte sie.'), ('"Why not?"', '"Warum nicht?"')]
BACKWARDS = [pair[::-1] for pair in PAIRS]


def table(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue().encode()


def tabbed(rows):
    return "".join("\t".join(row) + "\n" for row in rows).encode()


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in {"README": b"", "__MACOSX/._x": b"", **members}.items():
            archive.writestr(name, data)
    return content.getvalue()


def tmx(pairs, encoding="utf-8"):
    german = '<tuv xml:lang="DE-de"><seg>{1}</seg></tuv>'
    unit = "<tu>" + german + '<tuv xml:lang="en"><seg><ph>x</ph><hi>{0}</hi></seg></tuv></tu>'
    units = "".join(unit.format(*map(escape, pair)) for pair in pairs)
    return (
        f'<?xml version="1.0" encoding="{encoding}"?><tmx><body>{units}<tu/></body></tmx>'.encode(
            encoding
        )
    )


def wmt_xml(pairs):
    source, target = (
        "".join(f'<seg id="{n}">{escape(line)}</seg>' for n, line in enumerate(side))
        for side in zip(*pairs, strict=True)
    )
    texts = f'<src lang="en"><p>{source}</p></src><ref lang="de">{target}</ref>'
    return f'<dataset><doc id="a">{texts}</doc></dataset>'.encode()


def read(tmp_path, name, content, languages=LANGUAGES, **options):
    (tmp_path / name).write_bytes(content)
    return list(read_pairs(tmp_path / name, languages, **options))


FORMS = {
    "plain.tsv": tabbed(QUOTING),
    "minimal.tsv": table(QUOTING, "\t"),
    "all.tsv": table(QUOTING, "\t", quoting=csv.QUOTE_ALL),
    "commas.csv": table(QUOTING),
    "semicolons.csv": b"sep=;\r\n" + table([LANGUAGES, *QUOTING], ";"),
    "wide.csv": table([("id", "de", "fr", "en"), *(("1", de, "x", en) for en, de in QUOTING)]),
    "nested.jsonl": "\n".join(
        json.dumps({"id": 1, "translation": {"de": de, "en": en}}) for en, de in QUOTING
    ).encode(),
    "flat.json": "\n\n".join(
        json.dumps({"target": de, "source": en}) for en, de in QUOTING
    ).encode(),
    "memory.tmx": tmx(QUOTING),
    "wide.tmx": tmx(QUOTING, "utf-16"),
    "wmt.xml": wmt_xml(QUOTING),
    "pairs.tsv.xz": lzma.compress(tabbed(QUOTING)),
    "pairs.csv.bz2": bz2.compress(table(QUOTING)),
    "one.zip": zipped({"top/pairs.csv": table(QUOTING)}),
    "opus.zip": zipped(
        {
            "c.de-en.xml": b"",
            **{f"c.de-en.{k}": tabbed([p[n]] for p in QUOTING) for n, k in enumerate(LANGUAGES)},
        }
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_pairs(tmp_path, name):
    assert read(tmp_path, name, FORMS[name]) == QUOTING


def test_a_spreadsheet_that_quotes_only_cells_with_commas(tmp_path):
    quoted = [[f'"{cell}"' if "," in cell else cell for cell in pair] for pair in PAIRS]
    assert read(tmp_path, "pairs.tsv", tabbed(quoted)) == PAIRS


@pytest.mark.parametrize(
    "spoken", [[('"Why not?"', '"Warum nicht?"')], [('"Go on', "Weiter"), ("Stop", 'Halt"')]]
)
def test_quotation_marks_that_are_text_stay(tmp_path, spoken):
    assert read(tmp_path, "pairs.tsv", tabbed(PAIRS + spoken)) == PAIRS + spoken


@pytest.mark.parametrize(
    "top",
    [
        [("German", "English")],
        [("Deutsch", "Englisch")],
        [("de-DE", "en_US")],
        [("deu_Latn", "eng")],
        [("target", "source")],
        [("Source (German)", "text_en")],
        [("My corpus",), ("", ""), ("Version", "2"), ("de", "en")],
    ],
)
def test_a_header_says_which_column_is_which(tmp_path, top):
    assert read(tmp_path, "pairs.tsv", tabbed(top + BACKWARDS)) == PAIRS


def test_two_regions_of_one_language(tmp_path):
    rows = [("pt_PT", "pt-br"), ("comboio", "trem")]
    assert read(tmp_path, "pairs.tsv", tabbed(rows), ("pt-BR", "pt-PT")) == [("trem", "comboio")]


def test_columns_in_each_others_language_are_refused_unless_named(tmp_path):
    tatoeba = tabbed((*pair, "CC-BY 2.0") for pair in BACKWARDS)
    with pytest.raises(UserError, match="--columns de,en"):
        read(tmp_path, "deu.txt", tatoeba)
    assert read(tmp_path, "deu.txt", tatoeba, columns=["de", "en"]) == PAIRS
    for language, lines in zip(LANGUAGES, zip(*BACKWARDS, strict=True), strict=True):
        write_lines(tmp_path / f"text.{language}", lines)
    with pytest.raises(UserError, match="en side reads as de"):
        read_pairs(tmp_path / "text", LANGUAGES)


def test_two_sgml_files_pair_up_by_their_documents(tmp_path):
    for name, side, order in ("src.en", 0, (0, 1, 2)), ("ref.de", 1, (2, 0, 1)):
        documents = [f'<DOC docid="{n}">\n<seg id=1>{PAIRS[n][side]}</seg>\n</DOC>' for n in order]
        write_lines(tmp_path / f"news-{name}.sgm", [f"<{name[:3]}set>", *documents])
    assert list(read_pairs(tmp_path / "news", LANGUAGES)) == PAIRS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.tsv", tabbed([("French", "English"), *PAIRS]), "names French and English"),
        ("a.csv", b'a,b\n"c,d\ne,f\n', "line 2: a quotation mark"),
        ("a.csv", tabbed([",".join(pair)] for pair in QUOTING[:2]), "field"),
        ("a.jsonl", b'{"en": "a", "de": "b"}\n[1]', "line 2"),
        ("a.jsonl", b'{"translation": {"fr": "a", "en": "b"}}', "but fr, en"),
        ("a.tmx", tmx(PAIRS)[:-9], "not well-formed"),
        ("a.xml", wmt_xml(PAIRS)[:-40], "not closed"),
        ("a.tsv.xz", lzma.compress(tabbed(PAIRS))[:-20], "cut short"),
        ("a.tsv.bz2", b"no bzip2", "damaged"),
        ("a.zip", zipped({"a.tsv": b"", "b.tsv": b""}), "not one corpus"),
        ("a.zip", b"PK", "no zip"),
        ("a.tsv", b"\n", "no pairs"),
    ],
    ids=range(12),
)
def test_an_unclear_file_is_refused_with_the_cause(tmp_path, name, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, name, content)
