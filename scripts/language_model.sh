#!/usr/bin/env bash
# hyper_lm, its flat twin and fairseq's transformer_lm at one size: a short run and a perplexity each.
#
#   scripts/language_model.sh DATA [flags of fairseq-train]
#
#   DATA   from `fairseq-preprocess --only-source`
#   WORK   where the runs go (default: work)
set -euo pipefail
source "$(dirname "$0")/environment.sh"
need_hyper_mt
data=$1
text=(--user-dir hyper_mt --task language_modeling --tokens-per-sample 64 --max-tokens 2048)
shared=(
    --decoder-layers 4 --decoder-embed-dim 64 --decoder-ffn-embed-dim 256 --decoder-attention-heads 4
    --share-decoder-input-output-embed --dropout 0 --attention-dropout 0
    --optimizer rsam --rsam-normalize --matrix-optimizer muon --adam-betas "(0.9, 0.98)"
    --lr-scheduler cosine --lr 0.015 --warmup-updates 100 --max-update 1000 --weight-decay 0.05
    --clip-norm 0.5 --criterion fused_label_smoothed_cross_entropy --num-workers 0 "${@:2}"
)
ours=(
    --arch hyper_lm --space-only --rotary-positions --init-gain 4 --max-radius 1.5
    --embed-dropout 0 --point-lr-scale 8
)

# Usage: measure NAME [flags]
measure() {
    local run=${WORK:-work}/language_model/$1
    fairseq-train "$data" "${text[@]}" "${shared[@]}" "${@:2}" --save-dir "$run" >&2
    echo "$1: $(fairseq-eval-lm "$data" "${text[@]}" --path "$run/checkpoint_last.pt" 2>&1 | grep -o 'Perplexity.*')"
}

measure hyper_lm "${ours[@]}"
measure flat "${ours[@]}" --curvature 0
measure transformer_lm --arch transformer_lm --decoder-input-dim 64 --decoder-output-dim 64
