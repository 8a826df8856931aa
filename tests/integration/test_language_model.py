"""`--arch hyper_lm`, through fairseq's own commands."""

import re

import pytest
import torch

import hyper_mt.plugin  # noqa: F401
from hyper_mt.transformer.config import LanguageModelConfig
from hyper_mt.transformer.language_model import LanguageModel
from tests import toy
from tests.support import fairseq, run, write_lines

FLAGS = """--task language_modeling --arch hyper_lm --decoder-layers 1 --decoder-embed-dim 16
    --decoder-ffn-embed-dim 24 --decoder-attention-heads 2 --space-only --rotary-positions
    --init-gain 4 --max-radius 1 --optimizer rsam --point-lr-scale 4 --max-tokens 256 --cpu
    --tokens-per-sample 16 --max-update 60 --warmup-updates 10 --no-epoch-checkpoints
    --num-workers 0 --lr-scheduler noam --lr 0.4""".split()


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """Each line counts on from a word by chance, so only its first is uncertain."""
    folder = tmp_path_factory.mktemp("text")
    lines = [" ".join((toy.ENGLISH * 2)[n * n % 11 % 8 :][:8]) for n in range(200)]
    path = write_lines(folder / "text", lines)
    splits = [x for split in ("train", "valid", "test") for x in (f"--{split}pref", path)]
    fairseq("preprocess", "--only-source", *splits, "--destdir", folder / "data")
    return folder / "data"


@pytest.mark.parametrize(
    "flags",
    [
        "--criterion fused_label_smoothed_cross_entropy --share-decoder-input-output-embed",
        "--curvature 0 --matrix-optimizer muon --rsam-shard-tokens 128 --add-bos-token",
    ],
)
def test_it_trains_to_a_low_perplexity(text, tmp_path, flags):
    fairseq("train", text, *FLAGS, *flags.split(), "--save-dir", tmp_path)
    scoring = (
        "--path",
        tmp_path / "checkpoint_last.pt",
        "--tokens-per-sample",
        16,
        "--batch-size",
        8,
    )
    scoring += ("--add-bos-token",) * ("--add-bos-token" in flags)
    result = run("fairseq-eval-lm", text, "--user-dir", "hyper_mt", "--cpu", *scoring)
    assert 1.1 < float(re.search(r"Perplexity: (\S+)", result.stdout + result.stderr)[1]) < 3


def test_it_sees_no_later_token_and_decodes_step_by_step():
    config = LanguageModelConfig(decoder_layers=2, rotary_positions=True, init_gain=8)
    model, tokens, cache = LanguageModel(config, 37).eval(), torch.randint(2, 37, (2, 6)), {}
    steps = torch.cat([model(tokens[:, : n + 1], cache) for n in range(6)], 1)
    torch.testing.assert_close(steps, model(tokens), atol=1e-3, rtol=0)


def test_a_translator_is_refused_with_the_remedy(text):
    flags = "--task language_modeling --arch hyper_transformer --optimizer rsam --max-tokens 99"
    result = run("fairseq-train", text, "--user-dir", "hyper_mt", *flags.split(), check=False)
    assert "--arch hyper_lm" in result.stderr.splitlines()[-1]
