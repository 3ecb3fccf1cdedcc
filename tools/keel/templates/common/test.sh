#!/usr/bin/env bash
# Usage: test.sh KEEL SPEC PLUGIN.so
# On two ranks, the plugin must agree with one plain rank, and the loss must fall.
set -euo pipefail

keel=$1 spec=$2 plugin=$3
run=$(mktemp -d)
trap 'rm -rf "$run"' EXIT

for command in check train; do
  "$keel" "$command" "$spec" --ranks 2 "plugins=['$plugin']" "output.dir='$run'"
done

sed -E 's/.*"loss": ?([^,}]*).*/\1/' "$run/metrics.jsonl" |
  awk 'NR == 1 {first = $1} {last = $1} END {
    print "The loss went from", first, "to", last
    exit !(last ~ /^[0-9]/ && last + 0 < 0.9 * first)
  }'
