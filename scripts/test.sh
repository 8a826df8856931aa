#!/usr/bin/env bash
# Lint, type-check and test. Installs what it needs first. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
install_hyper_mt "[test]"
cd "$ROOT"
ruff check .
ruff format --check .
# The tests start many processes, which may be unable to cache bytecode themselves.
python -m compileall -q hyper_mt
# Meanwhile, the tests wait for one core to compile the kernels.
mypy &
# Two test processes share the cores, so idle threads must not spin.
OMP_WAIT_POLICY=passive pytest --numprocesses 2 --dist worksteal "$@"
wait $!
