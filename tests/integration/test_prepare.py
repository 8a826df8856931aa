import dataclasses
import hashlib
import io
import tarfile

import pytest
from fairseq.data import Dictionary, data_utils

from hyper_mt.data import pool, public
from hyper_mt.data.synthetic import generate
from hyper_mt.data.text import read_lines
from tests.support import cli, complaints, refusal, write_lines

PAIRS = generate(460)
SIDES = dict(zip(("en", "de"), zip(*PAIRS, strict=True), strict=True))
IWSLT14_TEST_FILES = [
    f"IWSLT14.{name}.de-en.{language}.xml"
    for name in public.IWSLT14_TEST_SETS
    for language in SIDES
]


def own(tmp_path, pairs, *flags):
    table = write_lines(tmp_path / "pairs.tsv", map("\t".join, pairs))
    return (
        "prepare",
        "--source",
        "en",
        "--target",
        "de",
        "--train",
        table,
        "--vocab-size",
        200,
        "--out",
        tmp_path / "data",
        *flags,
    )


def binarized(data, split, pair, language):
    """The sentences, read back by fairseq."""
    dictionary = Dictionary.load(str(data / f"dict.{language}.txt"))
    dataset = data_utils.load_indexed_dataset(str(data / f"{split}.{pair}.{language}"), dictionary)
    assert all(dataset[n][-1] == dictionary.eos() for n in range(len(dataset)))
    return [dictionary.string(dataset[n], "sentencepiece") for n in range(len(dataset))]


def pack(path, members):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in {"../not-to-be-unpacked": b"", **members}.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def text(lines, template="{}"):
    return "".join(template.format(line) + "\n" for line in lines).encode()


@pytest.fixture
def publish(server, monkeypatch):
    """Serve an archive on loopback in place of the published one."""
    folder, address = server

    def publish(name, members):
        pack(folder / name, members)
        checksum = hashlib.sha256((folder / name).read_bytes()).hexdigest()
        download = dataclasses.replace(
            public.DOWNLOADS[name], url=f"{address}/{name}", checksum=f"sha256:{checksum}"
        )
        monkeypatch.setitem(public.DOWNLOADS, name, download)

    return publish


def publish_iwslt14(publish, test_files):
    head = [
        "<url>u</url>",
        "<keywords>k</keywords>",
        "<talkid>1</talkid>",
        "<title>The Title</title>",
    ]
    members = {
        f"de-en/train.tags.de-en.{language}": text([*head, *lines])
        for language, lines in SIDES.items()
    }
    publish(
        "de-en.tgz",
        {**members, **{f"de-en/{name}": content for name, content in test_files.items()}},
    )


def publish_wmt14(publish, test_files):
    for archive, stem in (
        ("europarl-v7", "training/europarl-v7"),
        ("commoncrawl", "commoncrawl"),
        ("nc-v9", "training/news-commentary-v9"),
    ):
        odd = {"en": ["", "a\rb", "a", "a " * 251], "de": ["x", "x y", "x y", "x " * 251]}
        members = {
            f"{stem}.de-en.{language}": text([*odd[language], *lines])
            for language, lines in SIDES.items()
        }
        publish(f"training-parallel-{archive}.tgz", members)
    publish(
        "test.tgz",
        {f"test/newstest2013-src.{k}.sgm": text(v[:9], "<seg>{}</seg>") for k, v in SIDES.items()},
    )
    publish("test-full.tgz", {f"test-full/{name}": content for name, content in test_files.items()})


@pytest.mark.parametrize("chunk", [10_000, 50])
def test_fairseq_reads_back_every_pair_in_order(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(pool, "CHUNK", chunk)
    held_out = [("", "leer"), ("word " * 2000, "Wort")]
    valid = write_lines(tmp_path / "valid.tsv", map("\t".join, held_out))
    report = cli(
        *own(
            tmp_path,
            [("", "leer"), ("long " * 251, "lang"), ("q1" * 9000, "x"), *PAIRS],
            "--valid",
            valid,
        )
    )
    assert "1 empty, 2 too long" in report
    assert "460 train, 2 valid, 0 test" in report
    for language, lines in SIDES.items():
        assert binarized(tmp_path / "data", "train", "en-de", language) == list(lines)
    assert len(binarized(tmp_path / "data", "valid", "en-de", "en")) == 2
    assert len(Dictionary.load(str(tmp_path / "data/dict.en.txt"))) == 200 + 256


def test_sets_that_are_split_off_share_no_source_sentence(tmp_path):
    cli(*own(tmp_path, [*PAIRS, *((english, "Anders.") for english, _ in PAIRS)]))
    train, valid, test = (
        binarized(tmp_path / "data", split, "en-de", "en") for split in ("train", "valid", "test")
    )
    assert len(train) + len(valid) + len(test) == 920
    assert len(set(train)) + len(set(valid)) + len(set(test)) == 460
    assert min(len(valid), len(test)) > 40


def test_too_large_a_vocabulary_is_told_the_size_that_fits_and_leaves_nothing(tmp_path):
    fits = refusal(*own(tmp_path, PAIRS, "--vocab-size", 9000)).split()[-2]
    assert "too small" in refusal(*own(tmp_path, PAIRS, "--vocab-size", 10))
    assert [path.name for path in tmp_path.iterdir()] == ["pairs.tsv"]
    cli(*own(tmp_path, PAIRS, "--vocab-size", fits))
    assert "already exists" in refusal(*own(tmp_path, PAIRS))


def test_iwslt14(tmp_path, publish):
    publish_iwslt14(
        publish,
        dict.fromkeys(IWSLT14_TEST_FILES, text(["It’s A test."], '<doc>\n<seg id="1"> {} </seg>')),
    )
    report = cli("prepare", "iwslt14", "--vocab-size", 200, "--out", tmp_path / "data")
    assert "441 train, 20 valid, 5 test" in report
    assert binarized(tmp_path / "data", "train", "en-de", "de")[0] == "the title"
    assert list(read_lines(tmp_path / "data" / "test.en")) == ["it &apos;s a test ."] * 5


@pytest.mark.parametrize(
    ("flags", "source", "target"), [([], "en", "de"), (["--source", "de"], "de", "en")]
)
def test_wmt14(tmp_path, publish, flags, source, target):
    sides = [f"{side}.{language}" for side in ("src", "ref") for language in SIDES]
    publish_wmt14(
        publish,
        {f"newstest2014-deen-{side}.sgm": text([side], "<seg>{} & co</seg>") for side in sides},
    )
    report = cli("prepare", "wmt14", "--vocab-size", 200, "--out", tmp_path / "data", *flags)
    assert "3 empty, 3 too long, 3 length ratio" in report
    assert "1,383 train, 9 valid, 1 test" in report
    assert (tmp_path / "data" / f"test.{source}").read_text() == f"src.{source} & co\n"
    assert (tmp_path / "data" / f"test.{target}").read_text() == f"ref.{target} & co\n"


def test_the_real_iwslt14_test_set(tmp_path, publish, public_data):
    publish_iwslt14(
        publish,
        {path.name: path.read_bytes() for path in (public_data / "iwslt14/de-en").glob("*.xml")},
    )
    cli("prepare", "iwslt14", "--vocab-size", 200, "--out", tmp_path / "data")
    for language in SIDES:
        ours, standard = (
            list(read_lines(folder / f"test.{language}"))
            for folder in (tmp_path / "data", public_data / "iwslt14/tokenized")
        )
        assert len(ours) == 6750
        assert ours == standard


def test_the_real_wmt14_test_set(tmp_path, publish, public_data):
    publish_wmt14(
        publish,
        {path.name: path.read_bytes() for path in (public_data / "wmt14/test-full").iterdir()},
    )
    assert "3,003 test" in cli("prepare", "wmt14", "--vocab-size", 200, "--out", tmp_path / "data")


def test_the_real_multi30k_matches_its_checksums(public_data):
    paths = list((public_data / "multi30k").iterdir())
    assert [public.DOWNLOADS[path.name].matches(path) for path in paths] == [True] * 6


def test_a_wrong_checksum_is_refused_unless_the_file_is_a_stand_in(tmp_path, publish, server):
    publish_iwslt14(publish, dict.fromkeys(IWSLT14_TEST_FILES, b"<seg>A test.</seg>\n"))
    with (server[0] / "de-en.tgz").open("ab") as archive:
        archive.write(b"\0")
    command = (
        "prepare",
        "iwslt14",
        "--archives",
        server[0],
        "--vocab-size",
        200,
        "--out",
        tmp_path / "data",
    )
    assert "--stand-in" in refusal(*command)
    said = complaints(*command, "--stand-in")
    assert "441 train pairs, where the standard split has 160,239" in said
    assert "20 valid pairs, where the standard split has 7,283" in said


def test_what_is_not_text_in_a_public_archive_becomes_a_space(tmp_path, publish):
    publish_iwslt14(publish, dict.fromkeys(IWSLT14_TEST_FILES, b"<seg>A\0b\x01c\xffd Mr.</seg>\n"))
    cli("prepare", "iwslt14", "--vocab-size", 200, "--out", tmp_path / "data")
    assert set(read_lines(tmp_path / "data/test.en")) == {"a b c d mr ."}


def test_faulty_archives_are_named(tmp_path):
    command = "prepare", "iwslt14", "--archives", tmp_path, "--stand-in", "--out", tmp_path / "data"
    assert "de-en.tgz does not exist" in refusal(*command)
    pack(tmp_path / "de-en.tgz", {})
    assert "does not hold de-en/" in refusal(*command)
    (tmp_path / "de-en.tgz").write_text("<html>")
    assert "no tar archive" in refusal(*command)
