#!/usr/bin/env bash
# Check the GPU path: its tests, multi30k_short in each mode, and the benchmark's GPU rows.
# It uses the active environment, which needs hyper_mt[test,benchmark] and a CUDA build of torch.
# WORK and ARCHIVES are as in translation.sh.
set -euo pipefail
cd "$(dirname "$0")/.."
python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "no GPU is visible")'
work=${WORK:-work}/gpu_check
status=0

pytest --quiet --numprocesses 4 -k cuda || status=1
[ -e "$work/data/data.json" ] || hyper-mt prepare multi30k --out "$work/data" ${ARCHIVES:+--archives "$ARCHIVES"}

# The models are so small that four runs share one GPU well.
train() {
    hyper-mt train "${@:2}" --data "$work/data" --out "$work/$1" --workers 1 >"$work/$1.log" 2>&1 || true
}
export OMP_NUM_THREADS=2
train fp32 multi30k_short &
train graphs multi30k_short --cuda-graphs &
train bf16 multi30k_short --cuda-graphs --precision bf16 &
train euclidean multi30k_short_euclidean &
wait
unset OMP_NUM_THREADS
for run in fp32 graphs bf16 euclidean; do
    echo "$run: $(grep '| valid |.*num_updates 2000' "$work/$run.log" || echo "failed; see $work/$run.log")"
    grep -q '| valid |.*num_updates 2000' "$work/$run.log" || status=1
done

python scripts/benchmark.py gpu decoding --data "$work/data" --run "$work/fp32" --euclidean-run "$work/euclidean"
exit $status
