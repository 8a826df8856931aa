#!/usr/bin/env bash
# Euclidean against Lorentz, each with Adam and with SAM, on Multi30k: twelve runs, then the table
# of docs/results.md and a report. Run it again to go on; what is finished is skipped.
#
#   scripts/compare.sh [flags of hyper-mt train]
#
#   SEEDS   default: "1 2 3". translation.sh lists the other variables.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
need_hyper_mt
folder=${WORK:-work}/multi30k${SOURCE:+-from-$SOURCE}/comparison
runs=()

# Usage: train_seeds NAME RECIPE [flags]
train_seeds() {
    for seed in ${SEEDS:-1 2 3}; do
        runs+=("$folder/$1-$seed")
        RUN=$folder/$1-$seed RECIPE=$2 "$ROOT/scripts/translation.sh" multi30k "${@:2}" --seed "$seed" >&2
    done
}

sam=(--optimizer rsam --rsam-normalize --rho 0.05)
train_seeds euclidean-adam multi30k_euclidean "$@"
train_seeds euclidean-sam multi30k_euclidean "${sam[@]}" "$@"
train_seeds lorentz-adam multi30k --optimizer riemannian_adam "$@"
train_seeds lorentz-sam multi30k "${sam[@]}" "$@"
hyper-mt report "${runs[@]}" --out "$folder/report.html"
