#!/usr/bin/env bash
# Train and score a small model on a synthetic corpus. Installs hyper_mt first if need be.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
need_hyper_mt
exec hyper-mt demo "$@"
