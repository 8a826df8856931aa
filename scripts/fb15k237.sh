#!/usr/bin/env bash
# FB15k-237, from the download to the test MRR. graph.sh lists the options.
exec "$(dirname "$0")/graph.sh" fb15k237 "$@"
