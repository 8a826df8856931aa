#!/usr/bin/env bash
# WN18RR, from the download to the test MRR. graph.sh lists the options.
exec "$(dirname "$0")/graph.sh" wn18rr "$@"
