"""A language pair that is translated word for word, and a model that learns it in seconds."""

import random

from tests.support import cli, write_lines

ENGLISH = "cat dog bird fish tree hill rain snow".split()
GERMAN = "Katze Hund Vogel Fisch Baum Hügel Regen Schnee".split()
SIZES = """--encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 32
    --encoder-ffn-embed-dim 48 --encoder-attention-heads 2 --max-tokens 400""".split()
SHAPE = ["--cpu", *SIZES]
UPDATES = 200
SCHEDULE = ["--max-update", UPDATES, "--warmup-updates", 20, "--save-interval-updates", 40]


def pairs(words=GERMAN, joint=" ", end=".", count=700):
    rng, rows = random.Random(0), {}
    while len(rows) < count:
        row = rng.sample(range(len(ENGLISH)), rng.choice([3, 4]))
        source = " ".join(ENGLISH[n] for n in row).capitalize() + "."
        rows[source] = joint.join(words[n] for n in row) + end
    return list(rows.items())


def write_corpus(folder, rows, target="de"):
    folder.mkdir(exist_ok=True)
    for split, part in ("test", rows[:20]), ("valid", rows[20:40]), ("train", rows[40:]):
        for language, lines in zip(("en", target), zip(*part, strict=True), strict=True):
            write_lines(folder / f"{split}.{language}", lines)
    return [x for split in ("train", "valid", "test") for x in (f"--{split}", folder / split)]


def prepare(folder, rows, target="de", size=100):
    splits = write_corpus(folder / "text", rows, target)
    languages = "--source", "en", "--target", target
    cli("prepare", *languages, *splits, "--vocab-size", size, "--out", folder / "data")
    return folder / "data"


def training(data, out, *flags, recipe="multi30k"):
    return ["train", recipe, "--data", data, "--out", out, *SHAPE, *SCHEDULE, *flags]
