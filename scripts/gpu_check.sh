#!/usr/bin/env bash
# Check the GPU path, in parts that should each end within ten minutes.
#
#   scripts/gpu_check.sh [tests] [training] [decoding] [table5] [timings]
#
# By default all but table5, which trains the iwslt14 recipe on TED for nine minutes, and goes on
# each time that it is called: first with SAM, then without.
#
# It uses the active environment, which needs hyper_mt[test,benchmark] and a CUDA build of torch.
# WORK and ARCHIVES are as in translation.sh. DATA is other prepared data, of at most 8,000
# subwords, to time updates on.
set -euo pipefail
cd "$(dirname "$0")/.."
python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "no GPU is visible")'
work=${WORK:-work}/gpu_check
status=0

[ -e "$work/data/data.json" ] || hyper-mt prepare multi30k --out "$work/data" ${ARCHIVES:+--archives "$ARCHIVES"}

# Usage: train NAME RECIPE [flags]. The models are so small that several share one GPU well.
train() {
    OMP_NUM_THREADS=3 hyper-mt train "${@:2}" --data "$work/data" --out "$work/$1" --workers 1 \
        --max-update 1000 --warmup-updates 200 --save-interval-updates 500 >"$work/$1.log" 2>&1 || true
}

part_tests() {
    pytest --quiet --numprocesses 6 -k "cuda or follows_an_edit"
}

part_training() {
    train fp32 multi30k &
    train bf16 multi30k --precision bf16 &
    train flat multi30k --curvature 0 &
    train shards multi30k_best &
    train criterion multi30k --criterion label_smoothed_cross_entropy &
    train euclidean multi30k_euclidean &
    wait
    for run in fp32 bf16 flat shards criterion euclidean; do
        grep -H '| valid |.*num_updates 1000' "$work/$run/train.log" || { cat "$work/$run.log"; status=1; }
    done
}

part_decoding() {
    for device in cpu cuda; do
        time hyper-mt evaluate "$work/fp32" --data "$work/data" --split valid --device $device || status=1
    done
    python scripts/benchmark.py decoding --data "$work/data" --run "$work/fp32" --euclidean-run "$work/euclidean"
}

part_table5() {
    for optimizer in rsam riemannian_adam; do
        timeout 540 hyper-mt train iwslt14 --data "${TED:?name prepared data}" --out "$work/$optimizer" \
            --optimizer $optimizer || { [ $? = 124 ] && return; return 1; }
        hyper-mt evaluate "$work/$optimizer" --data "$TED"
    done
}

part_timings() {
    python scripts/benchmark.py gpu --data "${DATA:-$work/data}" --updates 6
}

for part in ${*:-tests training decoding timings}; do
    "part_$part" || status=1
done
exit $status
