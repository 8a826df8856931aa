#!/usr/bin/env bash
# Train a link predictor and score it on the test split. Run it again to go on.
#
#   scripts/graph.sh RECIPE [flags of hyper-mt kg train]
#
# WORK, RECIPE, RUN, ARCHIVES and STAND_IN are as in translation.sh.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
need_hyper_mt
recipe=${RECIPE:-$1}
run=${RUN:-${WORK:-work}/kg/$(basename "$recipe" .toml)}
hyper-mt kg train "$recipe" --out "$run" ${ARCHIVES:+--archives "$ARCHIVES"} ${STAND_IN:+--stand-in} "${@:2}"
hyper-mt kg evaluate "$run"
