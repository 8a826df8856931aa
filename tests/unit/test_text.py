"""Files as people save them."""

import gzip
import io
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hyper_mt.data.parallel import read_pairs
from hyper_mt.data.text import MAX_LINE_LENGTH, compose, decode_lines
from hyper_mt.errors import UserError
from hyper_mt.kg.triples import parse_triples
from tests.support import write_lines

seeded = settings(derandomize=True, deadline=None, database=None)
inside = st.text("aäé 語\t\r\x0b\x0c\x1c\x85\u2028\u2029")


def decode(content, encoding="utf-8"):
    return list(
        map(compose, decode_lines(io.BufferedReader(io.BytesIO(content)), "file", encoding))
    )


@seeded
@given(
    lines=st.lists(st.just("") | inside.map("<{}>".format), min_size=1).map(
        lambda lines: [*lines, "end"]
    ),
    mark=st.sampled_from(["", "\ufeff"]),
    end=st.sampled_from(["\n", "\r\n"]),
    last_end=st.booleans(),
    form=st.sampled_from(["NFC", "NFD"]),
    pack=st.sampled_from([bytes, gzip.compress]),
    encoding=st.sampled_from(["utf-8", "utf-16-le"]),
)
def test_every_way_of_saving_gives_the_same_lines(lines, mark, end, last_end, form, pack, encoding):
    text = unicodedata.normalize(form, mark + end.join(lines) + end * last_end)
    assert decode(pack(text.encode(encoding)), encoding) == lines


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"fine\n" * 9000 + "Bär\n".encode("latin-1"), "file, line 9001: .* --encoding"),
        ("text\n".encode("utf-16"), "line 1: .* --encoding"),
        ("text\n".encode("utf-16-le"), "line 1: .* --encoding"),
        (b"one\rtwo\rthree\r", "CR alone"),
        (gzip.compress(b"text\n" * 100)[:-10], "cut short"),
        (b"a\n" + b"b" * (MAX_LINE_LENGTH + 1), "line 2: over"),
    ],
    ids=range(6),
)
def test_unreadable_files_are_refused_with_the_cause(content, message):
    with pytest.raises(UserError, match=message):
        decode(content)


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_an_unknown_encoding_is_refused(encoding):
    with pytest.raises(UserError, match="unknown encoding"):
        decode(b"text", encoding)


def test_unequal_files_are_refused_with_both_counts(tmp_path):
    write_lines(tmp_path / "text.de", "abc")
    write_lines(tmp_path / "text.en", "abcde")
    with pytest.raises(UserError, match=r"text.de has 3 lines but .*text.en has 5"):
        list(read_pairs(tmp_path / "text", ("de", "en")))


@pytest.mark.parametrize(
    "line",
    ['"Ja\tYes', '12\t"Ja\t34\tYes', '"Ja\tYes\tCC-BY 2.0 (France) Attribution', '"Ja\tYes\t'],
)
def test_tab_separated_pairs(tmp_path, line):
    assert list(read_pairs(write_lines(tmp_path / "pairs.tsv", [line, ""]), ("de", "en"))) == [
        ('"Ja', "Yes")
    ]


@pytest.mark.parametrize(
    "lines",
    [
        ['"Ja"\t"Yes"', 'Ein "A"\tb'],
        ['"""Ja"""\t"""Yes"""', '"Ein ""A"""\tb'],
        ['"de"\t"en"', '"""Ja"""\t"""Yes"""', '"Ein ""A"""\t"b"'],
        ["EN\tDE", '"Yes"\t"Ja"', 'b\tEin "A"'],
    ],
)
def test_pairs_from_a_spreadsheet(tmp_path, lines):
    pairs = read_pairs(write_lines(tmp_path / "pairs.tsv", lines), ("de", "en"))
    assert list(pairs) == [('"Ja"', '"Yes"'), ('Ein "A"', "b")]


@pytest.mark.parametrize("line", ["no tab", "one\ttoo\tmany"])
def test_an_unclear_pair_is_refused_by_its_line(tmp_path, line):
    with pytest.raises(UserError, match="line 2"):
        list(read_pairs(write_lines(tmp_path / "pairs.tsv", ["a\tb", line]), ("de", "en")))


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("New York\tlies in\tU.S., east\nb\tr\tc", ("New York", "lies in", "U.S., east")),
        ('"Weird Al" Y.\tplays\t12" single\nb\tr\tc', ('"Weird Al" Y.', "plays", '12" single')),
        ("a  r b,1\n\nb r c\nb r c\n", ("a", "r", "b,1")),
        (
            'head,relation,tail\n"York, New",in,"the ""US"""\nb,r,c\n,,',
            ("York, New", "in", 'the "US"'),
        ),
        ("a\xa0a,r,b,\nb,r,c,", ("a a", "r", "b")),
        ("a, r, b\nb, r, c", ("a", "r", "b")),
        ("Subject;Object;Predicate\na;b;r\nb;c;r", ("a", "r", "b")),
    ],
)
def test_triples(text, first):
    assert parse_triples({"file": text.split("\n")}) == [[first, ("b", "r", "c")]]


@seeded
@given(
    st.lists(st.tuples(*[st.text("abé/_.", min_size=1)] * 3), unique=True), st.sampled_from("\t ,;")
)
def test_triples_read_the_same_under_every_separator(triples, separator):
    assert parse_triples({"file": map(separator.join, triples * 2)}) == [triples]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a r b\n\nNew York in US", "line 3"),
        ("a\tr\tb\na\t\tb", "line 2"),
        ("New York,in,United States", "line 1: ambiguous"),
    ],
)
def test_an_unclear_triple_is_refused_by_its_line(text, message):
    with pytest.raises(UserError, match=message):
        parse_triples({"file": text.split("\n")})
