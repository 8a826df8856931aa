"""Compiling the search on another core, while a first training compiles what it needs sooner."""

import atexit
import functools
import os
import subprocess
import sys
from pathlib import Path

import hyper_mt
from hyper_mt.ops.cpu.compiling import cache
from hyper_mt.support.cores import usable_cores

DONE = "compiled-ahead"


@functools.cache
def compile_ahead() -> None:
    """Returns at once. Whatever the helper has not finished when it is needed is waited for."""
    if usable_cores() == 1 or (cache() / DONE).exists():
        return
    places = [str(Path(hyper_mt.__file__).parents[1]), *sys.path]
    helper = subprocess.Popen(
        [sys.executable, "-Pm", __name__],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(places), "OMP_NUM_THREADS": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,  # training meets any fault again, and reports it
    )
    atexit.register(helper.wait)
    atexit.register(helper.kill)  # which runs first


def _compile() -> None:
    import torch

    from hyper_mt.decoding.fast_search import fast_search
    from hyper_mt.ops.attention import attend
    from hyper_mt.transformer.config import TransformerConfig
    from hyper_mt.transformer.model import Transformer

    attend.kernel_for(torch.zeros(()))
    model = Transformer(TransformerConfig(encoder_layers=1, decoder_layers=1), 8, 8).eval()
    fast_search([model], (4, 4), torch.device("cpu"))
    (cache() / DONE).touch()


if __name__ == "__main__":
    _compile()
