import pytest

from hyper_mt.errors import UserError
from hyper_mt.kg.settings import GraphSettings
from hyper_mt.runs.recipe import Recipe

TABLE_5 = {
    "encoder-embed-dim": (64, 64), "encoder-ffn-embed-dim": (256, 256), "encoder-layers": (6, 6),
    "decoder-layers": (6, 6), "encoder-attention-heads": (4, 8), "max-update": (40_000, 200_000),
    "warmup-updates": (8000, 6000), "dropout": (0.0, 0.1), "attention-dropout": (0.1, 0.0),
    "lr": (5, 5), "adam-betas": ("(0.9, 0.998)",) * 2, "clip-norm": (0.5, 0.5),
    "label-smoothing": (0.1, 0.1), "max-tokens": (10_240, 10_240), "point-lr-scale": (1, 1),
}  # fmt: skip


@pytest.mark.parametrize(("column", "name"), [(0, "iwslt14"), (1, "wmt14")])
def test_table_5(column, name):
    recipe = Recipe(name)
    assert {flag: recipe.train[flag] for flag in TABLE_5} == {
        flag: row[column] for flag, row in TABLE_5.items()
    }
    assert recipe.batches_per_update == 4
    assert recipe.decode == {"beam": 4, "lenpen": (1, 0.6)[column]}


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("wn18rr", (32, 1000, 1000, 1.5, 3.5, 0.005)),
        ("wn18rr_beta", (500, 1000, 1000, 2.5, 2.5, 0.003)),
        ("fb15k237", (32, 500, 500, 1.5, 2.5, 0.003)),
        ("fb15k237_beta", (500, 500, 500, 1.5, 2.5, 0.003)),
    ],
)
def test_table_4(name, column):
    s = GraphSettings.from_recipe(name)
    assert (s.dim, s.batch_size, s.epochs, s.max_norm, s.max_scale, s.lr) == column
    assert (s.negatives, s.margin, s.clip_norm, s.point_lr_scale, s.loss) == (50, 8, 0.5, 1, "bce")


def test_a_users_recipe_extends_a_named_one(tmp_path):
    (tmp_path / "mine.toml").write_text(
        '\ufeffextends = "wmt14"\r\n[train]\r\nlr = 2', encoding="utf-8"
    )
    train = Recipe(str(tmp_path / "mine.toml")).train
    assert (train["lr"], train["encoder-attention-heads"], train["clip-norm"]) == (2, 8, 0.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[trian]", "unknown setting"),
        ("lr 5", "not valid TOML"),
        ('extends = "x.toml"', "itself"),
        ('decode.beam = "4"', "int"),
    ],
)
def test_a_faulty_recipe_is_refused(tmp_path, text, message):
    (tmp_path / "x.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        Recipe(str(tmp_path / "x.toml"))
