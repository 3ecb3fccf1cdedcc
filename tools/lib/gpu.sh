# shellcheck shell=bash disable=SC2034 # the scripts that source this use its variables
# Names NVIDIA's architectures as nvcc does, as in sm_90. Sourced.

readonly default_gpu=sm_90

# gpu_architecture NAME: takes sm_90, 90, 9.0, hopper or h100, in either case.
gpu_architecture() {
  local name=${1,,}
  case $name in
    ampere | a100 | a30) name=80 ;;
    a10 | a40) name=86 ;;
    ada | l4 | l40 | l40s) name=89 ;;
    hopper | h100 | h200 | gh200) name=90 ;;
    blackwell | b100 | b200 | gb200) name=100 ;;
  esac
  name=${name#sm} && name=${name#_} && name=${name/./}
  [[ $name =~ ^(8[0679]|90|10[03]|110|12[01])$ ]] && echo "sm_$name"
}

# Kokkos's name for an architecture, as in HOPPER90.
kokkos_architecture() {
  case ${1#sm_} in
    89) echo ADA89 ;;
    8?) echo "AMPERE${1#sm_}" ;;
    9?) echo "HOPPER${1#sm_}" ;;
    *) echo "BLACKWELL${1#sm_}" ;;
  esac
}

# The architecture that the Kokkos under a prefix was built for.
gpu_of_kokkos() {
  sed -nE 's/^#define KOKKOS_ARCH_(PASCAL|VOLTA|TURING|AMPERE|ADA|HOPPER|BLACKWELL)([0-9]+).*/sm_\2/p' \
    "$1/include/KokkosCore_config.h" | tail -n 1
}

# The compute capability of the first visible GPU, as in 9.0, or nothing.
capability_at_hand() {
  local first=${CUDA_VISIBLE_DEVICES:-0}
  nvidia-smi --id="${first%%,*}" --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
    grep -xE '[0-9]+\.[0-9]' || true
}
