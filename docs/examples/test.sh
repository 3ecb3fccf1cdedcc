#!/usr/bin/env bash
# Usage: test.sh EXAMPLE KEEL PLUGIN.so
# Shows what an example gets from Keel with no code of its own.
set -euo pipefail

example=$1 keel=$2 plugin=$3
here=$(dirname "$0")
runs=$(mktemp -d)
trap 'rm -rf "$runs"' EXIT

fail() { echo "$example: $*" >&2 && exit 1; }

spec=("$here/spec.yaml" "plugins=['$plugin']")

# Compares two ranks with one plain rank, tensor by tensor.
check() { "$keel" check --ranks 2 "${spec[@]}" "$@"; }

# train RUN [KEY=VALUE...]
train() { "$keel" train --ranks 2 "${spec[@]}" "output.dir='$runs/$1'" "${@:2}"; }

metric() { sed -nE "s/.*\"$2\": ?([^,}]*).*/\1/p" "$runs/$1/metrics.jsonl"; }

learns() {
  metric "$1" loss |
    awk 'NR == 1 {first = $1} {last = $1} END {exit !(last ~ /^[0-9]/ && last < 0.8 * first)}' ||
    fail "the loss of $1 did not fall"
}

# The metrics hold every bit, and the validation loss comes from the last weights.
same_bits() {
  for name in loss grad_norm valid_loss; do
    [[ -n $(metric "$1" $name) && $(metric "$1" $name) == "$(metric "$2" $name)" ]] ||
      fail "$1 and $2 differ in $name"
  done
}

device_bytes() { "$keel" plan "${spec[@]}" --json "$@" | sed -nE 's/.*"device_bytes": ?([0-9]+).*/\1/p'; }

case $example in
  lion)
    spec+=('optimizer={name: lion, lr: 2e-3, weight_decay: 0.1}' parallel.data.zero=1)
    check
    spec+=(train.precision=bf16)
    train resident
    learns resident
    train host optimizer.offload=host
    same_bits resident host
    train resumed optimizer.offload=disk train.stop_at=15
    [[ $(metric resumed step | wc -l) == 15 ]] || fail "the run did not stop"
    train resumed optimizer.offload=disk
    same_bits resident resumed
    ;;
  lamb)
    spec+=('optimizer={name: lamb, lr: 3e-2, weight_decay: 0.01}')
    check parallel.data.zero=3
    check parallel.tensor.degree=2
    train sharded parallel.data.zero=1
    learns sharded
    ;;
  schedule_free)
    spec+=('optimizer={name: schedule_free, lr: 1e-2, schedule: {warmup: 5}}')
    check parallel.data.zero=3
    check parallel.tensor.degree=2
    train whole
    learns whole
    train resumed optimizer.offload=disk train.stop_at=15
    train resumed optimizer.offload=host
    same_bits whole resumed
    ;;
  every_kth)
    train none
    train half recompute.name=every_kth
    same_bits none half
    half=$(device_bytes recompute.name=every_kth)
    (($(device_bytes recompute.name=full) < half && half < $(device_bytes))) ||
      fail "its memory is not between that of full and none"
    ;;
  gpipe)
    spec+=(parallel.gpipe.degree=2 train.micro_batch=2)
    check
    train staged
    learns staged
    ;;
  dynamic_tanh)
    spec+=("model={from: '$here/dynamic_tanh_model.yaml'}" optimizer.lr=2e-2)
    check
    train bf16 train.precision=bf16
    learns bf16
    ;;
  moving_average)
    spec+=("model={from: '$here/moving_average_model.yaml'}" optimizer.lr=2e-2)
    "$keel" check --ranks 4 "${spec[@]}" parallel.context.degree=2 parallel.tensor.degree=2
    train packed data.pack=true
    learns packed
    ;;
  *) fail "there is no such example" ;;
esac
