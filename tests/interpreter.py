"""Triton's interpreter, which runs the GPU's kernels on a CPU."""

import dataclasses
import functools
import importlib.util
import os


def use_interpreter():
    """Call this before anything imports Triton."""
    os.environ["TRITON_INTERPRET"] = "1"
    if importlib.util.find_spec("triton"):
        from triton.runtime import interpreter

        _patch_once_a_launch(interpreter)
        # Outside debug mode, it would work out these checks and then ignore them.
        builder = interpreter.interpreter_builder
        builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)


def _patch_once_a_launch(interpreter):
    """It would patch all of `triton.language` at each call inside a kernel: most of its time."""
    patch, launch = functools.cache(interpreter._patch_lang), interpreter.GridExecutor.__call__

    def afresh(*args, **kwargs):
        patch.cache_clear()
        return launch(*args, **kwargs)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch, afresh
