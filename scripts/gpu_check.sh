#!/usr/bin/env bash
# Check the GPU path: its tests, multi30k_short in each precision, and the benchmark's GPU rows.
# It uses the active environment, which needs hyper_mt[test,benchmark] and a CUDA build of torch.
# WORK and ARCHIVES are as in translation.sh. DATA is other prepared data, of at most 8,000
# subwords, to time updates on.
set -euo pipefail
cd "$(dirname "$0")/.."
python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "no GPU is visible")'
work=${WORK:-work}/gpu_check
status=0

[ -e "$work/data/data.json" ] || hyper-mt prepare multi30k --out "$work/data" ${ARCHIVES:+--archives "$ARCHIVES"}

# The models are so small that the runs and the tests share one GPU well.
train() {
    OMP_NUM_THREADS=3 hyper-mt train "${@:2}" --data "$work/data" --out "$work/$1" --workers 1 \
        --save-interval-updates 1000 --validate-interval 99 >"$work/$1.log" 2>&1 || true
}
train fp32 multi30k_short &
train bf16 multi30k_short --precision bf16 &
train euclidean multi30k_short_euclidean &
pytest --quiet --numprocesses 6 -k "cuda or follows_an_edit" || status=1
wait
for run in fp32 bf16 euclidean; do
    grep -H '| valid |.*num_updates 2000' "$work/$run/train.log" || { cat "$work/$run.log"; status=1; }
done

python scripts/benchmark.py gpu --data "${DATA:-$work/data}" --updates 6 || status=1
python scripts/benchmark.py decoding --data "$work/data" --run "$work/fp32" --euclidean-run "$work/euclidean"
exit $status
