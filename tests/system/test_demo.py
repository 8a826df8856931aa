import re

from tests.support import run


def test_the_demo_learns_to_translate(tmp_path):
    result = run("hyper-mt", "demo", cwd=tmp_path)
    assert float(re.search(r"BLEU (\S+)", result.stdout)[1]) >= 80
    assert "synthetic" in result.stdout
    assert "warn" not in (result.stdout + result.stderr).lower()
