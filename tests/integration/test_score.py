"""`hyper-mt score` gives sacreBLEU's own figures."""

import json
import random
import unicodedata

import pytest
import sacrebleu
from sacrebleu.significance import PairedTest

from hyper_mt.data.synthetic import generate
from tests.support import bleu, cli, complaints, refusal, write_lines

GERMAN = [german for _, german in generate(60)]


def garbled(seed, lines=GERMAN):
    rng = random.Random(seed)
    return [" ".join(word for word in line.split() if rng.random() < 0.85) for line in lines]


def scores(*arguments):
    return json.loads(cli("score", *arguments, "--json"))


@pytest.fixture
def file(tmp_path):
    return lambda lines, suffix="": write_lines(
        tmp_path / f"{len(list(tmp_path.iterdir()))}{suffix}", lines
    )


def test_several_references_and_outputs_in_parts(file, monkeypatch):
    monkeypatch.setattr("hyper_mt.evaluation.bleu.LINES_AT_ONCE", 7)
    references, systems = [garbled(0), garbled(1)], [garbled(seed) for seed in (2, 3, 4)]
    found = scores("--ref", file(references[0]), "--ref", file(references[1]), *map(file, systems))
    metrics = {
        "bleu": sacrebleu.BLEU(references=references),
        "chrf": sacrebleu.CHRF(references=references),
    }
    signatures, results = PairedTest(list(enumerate(systems)), metrics, None, "bs")()
    for name, key in zip(metrics, signatures, strict=True):
        expected = [(own.score, own.p_value, str(signatures[key])) for own in results[key]]
        assert [(s[name], s[f"{name}_p_value"], s[f"{name}_signature"]) for s in found] == expected


def test_decomposed_accents_count_as_in_sacrebleu(file):
    decomposed = [unicodedata.normalize("NFD", line) for line in GERMAN]
    command = "score", "--ref", file(GERMAN), file(decomposed)
    assert bleu(*command) == sacrebleu.corpus_bleu(decomposed, [GERMAN]).score < 99
    assert "decomposed" in complaints(*command)


@pytest.mark.parametrize(
    ("line", "flags", "tokenizers"),
    [
        ("我们今天在公园里散步。", [], ["zh"]),
        ("我们 今天 在 公园 里 散步 。", ["--language", "zh-TW"], ["zh"]),
        ("私たちは今日公園を散歩します。", [], ["ja-mecab", "char"]),
        ("우리는 오늘 공원에서 함께 산책합니다.", ["--language", "kor"], ["ko-mecab", "char"]),
        ("วันนี้เราเดินเล่นในสวนสาธารณะ", ["--language", "th"], ["char"]),
        ("We walk in 北京 park today.", [], ["13a"]),
    ],
)
def test_the_tokenizer_follows_the_language(file, line, flags, tokenizers):
    (found,) = scores("--ref", file([line]), file([line]), *flags)
    assert found["bleu"] == pytest.approx(100)
    assert any(f"tok:{name}" in found["bleu_signature"] for name in tokenizers)


def segments(lines):
    return [f'<seg id="{n}">{line}</seg>' for n, line in enumerate(lines)]


def test_sgml_is_scored_by_its_segments_whatever_their_order(file):
    def sgml(kind, versions, order):
        documents = [
            line
            for name, lines in versions.items()
            for n in order
            for line in (
                f'<doc sysid="{name}" docid="{n}">',
                *segments(lines[30 * n : 30 * n + 30]),
                "</doc>",
            )
        ]
        return file([f'<{kind} setid="x">', *documents, f"</{kind}>"], ".sgm")

    references, output = {"a": garbled(0), "b": garbled(1)}, garbled(2)
    expected = sacrebleu.corpus_bleu(output, list(references.values())).score
    marked = sgml("refset", references, (0, 1))
    assert bleu("score", "--ref", marked, file(output)) == expected
    assert bleu("score", "--ref", marked, sgml("tstset", {"mine": output}, (1, 0))) == expected


def test_wmts_xml_has_sources_references_systems_and_test_suites(file):
    output, reference = garbled(1), garbled(0)
    lines = [
        '<?xml version="1.0"?><dataset><doc id="suite" testsuite="x"><src lang="en">',
        *segments(["no reference"]),
        '</src></doc><doc id="news"><src lang="en">',
        *segments(["source"] * 60),
        '</src><ref lang="de" translator="A">',
        *segments(reference),
        '</ref><hyp lang="de" system="mine">',
        *segments(output),
        "</hyp></doc></dataset>",
    ]
    marked = file(lines, ".xml")
    found = scores("--ref", marked, marked, file(output), file(["a suite's line", *output]))
    assert [own["bleu"] for own in found] == [sacrebleu.corpus_bleu(output, [reference]).score] * 3
    assert "not closed" in refusal("score", "--ref", file([*lines[:5], "<seg>cut"]), marked)


def test_the_real_markup_has_its_segments(public_data):
    for name in (
        "wmt14/test-full/newstest2014-deen-{}.de.sgm",
        "iwslt14/de-en/IWSLT14.TED.dev2010.de-en.de.xml",
    ):
        reference, output = (public_data / name.format(role) for role in ("ref", "src"))
        assert bleu("score", "--ref", reference, output) > 99
    assert "3003" in refusal(
        "score", "--ref", reference, public_data / "wmt14/test-full/newstest2014-deen-src.en.sgm"
    )
