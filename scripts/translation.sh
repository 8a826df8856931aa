#!/usr/bin/env bash
# Prepare, train, average, translate and score. Run it again to go on; what is finished is skipped.
#
#   scripts/translation.sh CORPUS RECIPE [flags of hyper-mt train]
#
#   WORK       where data and runs go (default: work)
#   RECIPE     another recipe for the same corpus
#   RUN        another run folder, as for another seed
#   SOURCE     de or en, to choose the direction
#   ARCHIVES   a folder with the corpus's published files, in place of downloading them
#   STAND_IN   set to 1 if those files are not the published ones
set -euo pipefail
source "$(dirname "$0")/environment.sh"
need_hyper_mt
corpus=$1
recipe=${RECIPE:-$2}
shift 2
data=${WORK:-work}/$corpus${SOURCE:+-from-$SOURCE}/data
run=${RUN:-$(dirname "$data")/$(basename "$recipe" .toml)}

[ -e "$data/data.json" ] ||
    hyper-mt prepare "$corpus" --out "$data" ${SOURCE:+--source "$SOURCE"} ${ARCHIVES:+--archives "$ARCHIVES"} ${STAND_IN:+--stand-in}
hyper-mt train "$recipe" --data "$data" --out "$run" "$@"
[[ " $* " != *" --dry-run "* ]] || exit 0
[ "$run/checkpoint_average.pt" -nt "$run/checkpoint_last.pt" ] || hyper-mt average "$run" --data "$data"
"$ROOT/scripts/bleu.sh" "$run" "$data"
