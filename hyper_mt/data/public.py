"""The public German-English corpora, each prepared by its field's convention."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from hyper_mt.data.corpus import Cleaning, Corpus
from hyper_mt.data.download import Download, fetch, member_lines
from hyper_mt.data.text import Pair, pair_up, read_lines
from hyper_mt.errors import UserError

_MULTI30K = "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw"
_STATMT = "https://www.statmt.org"

DOWNLOADS = {
    download.name: download
    for download in itertools.starmap(
        Download,
        [
            (
                f"{_MULTI30K}/train.de.gz",
                "sha256:726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
            ),
            (
                f"{_MULTI30K}/train.en.gz",
                "sha256:d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
            ),
            (
                f"{_MULTI30K}/val.de.gz",
                "sha256:f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
            ),
            (
                f"{_MULTI30K}/val.en.gz",
                "sha256:14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
            ),
            (
                f"{_MULTI30K}/test_2016_flickr.de.gz",
                "sha256:9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
            ),
            (
                f"{_MULTI30K}/test_2016_flickr.en.gz",
                "sha256:611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
            ),
            (
                "https://dl.fbaipublicfiles.com/fairseq/data/iwslt14/de-en.tgz",
                "git:aa8c3f40f8836f1d43701448f94fe7e230082b4c",
            ),
            (
                f"{_STATMT}/wmt13/training-parallel-europarl-v7.tgz",
                "sha256:0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7",
            ),
            (
                f"{_STATMT}/wmt13/training-parallel-commoncrawl.tgz",
                "sha256:c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5",
            ),
            (
                f"{_STATMT}/wmt14/training-parallel-nc-v9.tgz",
                "sha256:cb8953f292298e6877ae433c98912b927cb0766b303f4540512ddd286c748485",
            ),
            (f"{_STATMT}/wmt13/test.tgz", "md5:48eca5d02f637af44e85186847141f67"),
            (f"{_STATMT}/wmt14/test-full.tgz", "md5:a8cd784e006feb32ac6f3d9ec7eb389a"),
        ],
    )
}

IWSLT14_TEST_SETS = ("TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012")
IWSLT14_SIZES = {"train": 160_239, "valid": 7_283, "test": 6_750}

Lines = Iterator[str]
Fetch = Callable[[str], Path]


def multi30k(languages: Pair, get: Fetch) -> Corpus:
    """Elliott et al., 2016, with the 2016 Flickr test set."""

    def split(name: str) -> Iterator[Pair]:
        source, target = (get(f"{name}.{language}.gz") for language in languages)
        return pair_up(read_lines(source), read_lines(target), (source, target))

    return Corpus(
        Cleaning(languages), 4000, split("train"), split("val"), split("test_2016_flickr")
    )


def iwslt14(languages: Pair, get: Fetch) -> Corpus:
    """TED talks (WIT³; Cettolo et al.), split as by fairseq's preparation script."""
    archive = get("de-en.tgz")
    train = _pairs(
        archive, [f"de-en/train.tags.de-en.{language}" for language in languages], _talk_text
    )
    test = itertools.chain.from_iterable(
        _pairs(
            archive,
            [f"de-en/IWSLT14.{name}.de-en.{language}.xml" for language in languages],
            _segments,
        )
        for name in IWSLT14_TEST_SETS
    )
    cleaning = Cleaning(languages, max_words=175, max_ratio=1.5, moses=True)
    return Corpus(cleaning, 10_000, train, test=test, valid_every=23, standard_sizes=IWSLT14_SIZES)


def wmt14(languages: Pair, get: Fetch) -> Corpus:
    """Europarl v7, Common Crawl and News Commentary v9; newstest2013 and the full newstest2014."""
    parts = [
        _pairs(
            get(f"training-parallel-{archive}.tgz"),
            [f"{stem}.de-en.{language}" for language in languages],
            iter,
        )
        for archive, stem in (
            ("europarl-v7", "training/europarl-v7"),
            ("commoncrawl", "commoncrawl"),
            ("nc-v9", "training/news-commentary-v9"),
        )
    ]
    valid = [f"test/newstest2013-src.{language}.sgm" for language in languages]
    source, target = languages
    test = [
        f"test-full/newstest2014-deen-{side}.sgm" for side in (f"src.{source}", f"ref.{target}")
    ]
    return Corpus(
        Cleaning(languages, max_words=250, max_ratio=1.5),
        40_000,
        itertools.chain(*parts),
        _pairs(get("test.tgz"), valid, _segments),
        _pairs(get("test-full.tgz"), test, _segments),
    )


# Each with its default source language.
CORPORA = {"multi30k": (multi30k, "de"), "iwslt14": (iwslt14, "en"), "wmt14": (wmt14, "en")}


def load_public_corpus(
    name: str, source: str | None, target: str | None, archives: Path | None, stand_in: bool
) -> Corpus:
    if name not in CORPORA:
        raise UserError(
            f"unknown corpus {name!r}: choose from {', '.join(CORPORA)}, or give --train"
        )
    build, default_source = CORPORA[name]
    other = {"de": "en", "en": "de"}
    source = source or other.get(target or "", default_source)
    if source not in other or target not in (None, other[source]):
        raise UserError(f"{name} is German and English: --source and --target must be de and en")
    corpus = build((source, other[source]), lambda file: fetch(DOWNLOADS[file], archives, stand_in))
    return dataclasses.replace(corpus, is_standard=True)


def _pairs(archive: Path, members: list[str], extract: Callable[[Lines], Lines]) -> Iterator[Pair]:
    source, target = (extract(member_lines(archive, member)) for member in members)
    return pair_up(source, target, (members[0], members[1]))


def _segments(lines: Lines) -> Lines:
    """Each <seg>'s text, entities untouched as in sacreBLEU. The files are not well-formed XML."""
    return (
        found[1].strip() for line in lines if (found := re.search("<seg[^>]*>(.*)</seg>", line))
    )


def _talk_text(lines: Lines) -> Lines:
    for line in lines:
        if not re.search("<(url|talkid|keywords)>", line):
            yield re.sub("</?(title|description)>", "", line)
