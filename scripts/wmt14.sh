#!/usr/bin/env bash
# WMT'14, from the download to a BLEU score. translation.sh lists the options.
exec "$(dirname "$0")/translation.sh" wmt14 wmt14 "$@"
