#!/usr/bin/env bash
# Multi30k, from the download to a BLEU score. translation.sh lists the options.
exec "$(dirname "$0")/translation.sh" multi30k multi30k "$@"
