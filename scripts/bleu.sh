#!/usr/bin/env bash
# Score a run on a data folder's test set. Both may be fairseq's own folders.
#
#   scripts/bleu.sh RUN DATA [--split valid] [--beam N] [--checkpoint NAME] [--json]
set -euo pipefail
if [ $# -lt 2 ]; then
    echo "usage: $0 RUN DATA [options of hyper-mt evaluate]" >&2
    exit 2
fi
source "$(dirname "$0")/environment.sh"
need_hyper_mt
exec hyper-mt evaluate "$1" --data "$2" "${@:3}"
