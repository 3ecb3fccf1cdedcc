#!/usr/bin/env bash
# Usage: test.sh KEEL SPEC PLUGIN.so
# On two ranks, the reward must rise.
set -euo pipefail

keel=$1 spec=$2 plugin=$3
run=$(mktemp -d)
trap 'rm -rf "$run"' EXIT

"$keel" train "$spec" --ranks 2 "plugins=['$plugin']" "output.dir='$run'"

sed -E 's/.*"reward": ?([^,}]*).*/\1/' "$run/metrics.jsonl" |
  awk 'NR == 1 {first = $1} {last = $1} END {
    print "The reward went from", first, "to", last
    exit !(last ~ /^-?[0-9]/ && last + 0 > first + 0.1)
  }'
