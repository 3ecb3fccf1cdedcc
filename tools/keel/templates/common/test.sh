#!/usr/bin/env bash
# Usage: test.sh KEEL SPEC PLUGIN.so
# On two ranks, the plugin must agree with one plain rank, and the loss must fall.
set -euo pipefail

keel=$1 spec=$2 plugin=$3
run=$(mktemp -d)
trap 'rm -rf "$run"' EXIT

# Open MPI needs these in a container, and on one core.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1

for command in check train; do
  mpirun -n 2 "$keel" "$command" "$spec" "plugins=['$plugin']" "output.dir='$run'"
done

sed -E 's/.*"loss": ?([^,}]*).*/\1/' "$run/metrics.jsonl" |
  awk 'NR == 1 {first = $1} {last = $1} END {
    print "The loss went from", first, "to", last
    exit !(last ~ /^[0-9]/ && last + 0 < 0.9 * first)
  }'
