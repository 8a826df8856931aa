#!/usr/bin/env bash
# Curvature −1 against its flat twin and fairseq's Transformer, on Multi30k: the runs, then a table
# of docs/results.md and a report. Run it again to go on; what is finished is skipped.
#
#   scripts/compare.sh [flags of hyper-mt train]
#
#   SEEDS        default: "1 2 3"
#   DIMENSIONS   default: "64 32 16". translation.sh lists the other variables.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
need_hyper_mt
folder=${WORK:-work}/multi30k${SOURCE:+-from-$SOURCE}/curvature
runs=()

# Usage: train_seeds NAME RECIPE [flags]
train_seeds() {
    for seed in ${SEEDS:-1 2 3}; do
        runs+=("$folder/$1-$seed")
        RUN=$folder/$1-$seed RECIPE=$2 "$ROOT/scripts/translation.sh" multi30k "${@:2}" --seed "$seed" >&2
    done
}

for dim in ${DIMENSIONS:-64 32 16}; do
    size=(--encoder-embed-dim "$dim" --encoder-ffn-embed-dim $((4 * dim)))
    size+=(--encoder-attention-heads $((dim > 32 ? dim / 16 : 2)) --precision bf16)
    train_seeds "d$dim-curved" multi30k "${size[@]}" "$@"
    train_seeds "d$dim-flat" multi30k "${size[@]}" --curvature 0 "$@"
done
train_seeds d64-fairseq multi30k_euclidean "$@"
hyper-mt report "${runs[@]}" --out "$folder/report.html"
