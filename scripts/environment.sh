# Sourced by the other scripts: makes sure that hyper_mt is installed, and puts it on PATH.
#
#   HYPER_MT_VENV   the environment to use, made if it is missing (default: .venv in the checkout)
#   PYTHON          the interpreter to make it with (default: python3)

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Usage: install_hyper_mt [EXTRAS], such as "[test]".
install_hyper_mt() {
    local venv=${HYPER_MT_VENV:-$ROOT/.venv} python=${PYTHON:-python3}
    local wanted
    wanted="$(cat "$ROOT/pyproject.toml" "$ROOT/setup.py" | cksum) $ROOT"
    if ! grep -qsF -- "$wanted ${1:-}" "$venv/installed"; then
        if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "hyper_mt needs Python 3.11 or later: name one with PYTHON=..." >&2
            exit 1
        fi
        echo "Installing into $venv; the first time takes a few minutes." >&2
        [ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
        # Where fairseq has no wheel it compiles, and an isolated build would fetch a second torch.
        "$venv/bin/pip" install --quiet "torch==${TORCH_VERSION:-2.13.0}" numpy cython "setuptools>=69" wheel >&2
        "$venv/bin/pip" install --quiet --no-build-isolation --editable "$ROOT${1:-}" >&2
        echo "$wanted ${1:-}" >>"$venv/installed"
    fi
    PATH=$(cd "$venv/bin" && pwd):$PATH
}

# Use the hyper-mt that is on PATH already, or else install one.
need_hyper_mt() {
    command -v hyper-mt >/dev/null || install_hyper_mt
}
