"""Text goes through subwords, a model and a score as it was written."""

import gzip
import lzma
import shutil

import pytest

from hyper_mt import Translator
from hyper_mt.data.folder import DataFolder
from hyper_mt.data.text import read_lines
from hyper_mt.evaluation.testset import split_text
from tests import toy
from tests.support import FIXTURES, bleu, cli, refusal, run, write_lines

STORED = FIXTURES / "run_v1"
ENGLISH, GERMAN = (list(read_lines(FIXTURES / f"run_v1.{language}")) for language in ("en", "de"))


def test_every_sentence_of_a_paragraph_is_translated(tmp_path):
    source = "--input", write_lines(tmp_path / "in", [" ".join(ENGLISH[:2]), "", ENGLISH[2]])
    assert cli("translate", STORED, *source).splitlines() == [" ".join(GERMAN[:2]), "", GERMAN[2]]
    assert cli("translate", STORED, *source, "--no-split").splitlines()[0] != " ".join(GERMAN[:2])


def test_a_benchmarks_lines_are_taken_as_they_are(learned, tmp_path):
    data, run_folder = (
        shutil.copytree(path, tmp_path / path.name) for path in vars(learned).values()
    )
    for language in "en", "de":
        write_lines(
            data / f"test.{language}", [" ".join(read_lines(data / f"test.{language}"))[:99]]
        )
    assert bleu("evaluate", run_folder, "--data", data) < 30


def test_a_stored_run_carries_over_what_it_cannot_know():
    lines = ["שלום", f"{ENGLISH[0]} ❤️", ENGLISH[1].replace(".", " https://a.org/b?c=1 10².")]
    expected = ["שלום", f"{GERMAN[0]} ❤️", GERMAN[1].replace(".", " https://a.org/b?c=1 10².")]
    assert Translator.load(STORED).translate(lines) == expected


def test_the_model_writes_what_its_targets_hold(tmp_path):
    words = ["好，", "می\u200cرود", "น้ำ", "10²", "ﬁn\xa0!", "<unk>", "</s>", "&amp;"]
    pairs = toy.pairs(words)
    data = toy.prepare(tmp_path, [("A cat.", "ünseen ☃"), *pairs], "pt-BR")
    cli(*toy.training(data, tmp_path / "run", "--max-update", 400))
    sources, targets = zip(*pairs[:19], strict=True)
    found = Translator.load(tmp_path / "run").translate(sources)
    assert [word for word in words if word not in " ".join(found)] == []
    assert sum(map(str.__eq__, found, targets)) > 12
    (data / "data.json").unlink()  # so that the references come from the binary files
    assert split_text(DataFolder.open(data), "test", "pt-BR") == ["ünseen ☃", *targets]


def test_chinese_is_validated_and_scored_by_its_own_words(tmp_path):
    data = toy.prepare(
        tmp_path, toy.pairs("猫咪 小狗 飞鸟 金鱼 大树 山丘 下雨 白雪".split(), "", "。"), "zh"
    )
    validation = "--eval-bleu", "--eval-bleu-remove-bpe", "sentencepiece"
    printed = cli(*toy.training(data, tmp_path / "run", *validation))
    assert float(printed.rpartition("| bleu ")[2].split()[0]) > 60
    assert "tok:zh" in cli("evaluate", tmp_path / "run", "--data", data)


@pytest.mark.parametrize(("suffix", "codec"), [(".gz", gzip), (".xz", lzma)])
def test_markup_goes_in_and_compressed_text_comes_out(tmp_path, suffix, codec):
    segments = [f'<seg id="{n}"> {line} </seg>' for n, line in enumerate(ENGLISH[:2])]
    source = write_lines(
        tmp_path / "in.xml", ['<?xml version="1.0"?>', "<title>A & B</title>", *segments]
    )
    cli("translate", STORED, "--input", source, "--output", tmp_path / f"out{suffix}")
    assert (
        codec.decompress((tmp_path / f"out{suffix}").read_bytes()).decode().splitlines()
        == GERMAN[:2]
    )


def test_redirected_input_is_not_replaced(tmp_path):
    with write_lines(tmp_path / "x", ENGLISH).open() as source:
        result = run(
            "hyper-mt", "translate", STORED, "--output", source.name, stdin=source, check=False
        )
    assert "replace the input" in result.stderr
    assert list(read_lines(tmp_path / "x")) == ENGLISH


def test_corpora_add_up_and_held_out_pairs_leave_them(tmp_path):
    pairs = toy.pairs()
    parts = {"a": pairs[:300], "b": pairs[300:500], "valid": pairs[290:305], "test": pairs[600:]}
    a, b, valid, test = (
        write_lines(tmp_path / f"{k}.tsv", map("\t".join, v)) for k, v in parts.items()
    )
    files = "--train", a, "--train", b, "--valid", valid, "--test", test
    printed = cli(
        "prepare",
        "--source",
        "en",
        "--target",
        "de",
        *files,
        "--vocab-size",
        80,
        "--out",
        tmp_path / "data",
    )
    assert f"de: {pairs[0][1]!r}" in printed
    assert "15 also in valid or test" in printed
    assert "485 train, 15 valid, 100 test" in printed


@pytest.mark.parametrize("document", ["A cat sleeps. " * 200, "猫在睡觉。" * 2000])
def test_a_corpus_of_documents_is_told_to_split_them(tmp_path, document):
    table = write_lines(tmp_path / "a.tsv", [f"{n} {document}\t{document}" for n in range(30)])
    languages = "--source", "en", "--target", "xx"
    assert "documents" in refusal(
        "prepare", *languages, "--train", table, "--out", tmp_path / "data"
    )
