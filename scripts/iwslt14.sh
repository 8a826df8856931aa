#!/usr/bin/env bash
# IWSLT'14, from the download to a BLEU score. translation.sh lists the options.
exec "$(dirname "$0")/translation.sh" iwslt14 iwslt14 "$@"
