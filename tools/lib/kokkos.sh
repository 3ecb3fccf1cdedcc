# shellcheck shell=bash disable=SC2154 # common.sh sets root and cache, and gpu.sh default_gpu
# Builds a threaded Kokkos for those who have none. Debian's binary package is serial, so this one
# comes from the source package of Trilinos. Sourced.

fetch_kokkos_source() {
  local work=$1
  [[ -d $cache/kokkos-source ]] && return
  say "Fetching Kokkos from the distribution's trilinos source package (about 170 MB, once)"
  private_apt "$work" deb-src source --download-only trilinos ||
    die "found no Kokkos, and cannot fetch one with apt-get here. Load a Kokkos module, run" \
      "'conda install -c conda-forge kokkos', or set Kokkos_ROOT to a shared build with OpenMP."
  mkdir "$work/source"
  tar -xf "$work"/trilinos_*.orig.tar.* -C "$work/source" --strip-components=3 --no-same-owner \
    --wildcards --no-wildcards-match-slash '*/packages/kokkos'
  mv "$work/source" "$cache/kokkos-source"
}

# Raise it when adapt_kokkos_to_cuda changes, so that what the cache holds is built again.
readonly cuda_edits=2

# Kokkos 3.4 is older than the CUDA toolkits that it meets.
adapt_kokkos_to_cuda() {
  local cuda=$1/core/src/Cuda gpu=$2 name
  name=$(kokkos_architecture "$gpu")
  # It knows no GPU after Ampere, and treats the later ones alike.
  if ! grep -q "$name" "$1/cmake/kokkos_arch.cmake"; then
    sed -i -E "/^(KOKKOS_ARCH_OPTION|CHECK_CUDA_ARCH)\(AMPERE86/{p;s/AMPERE86/$name/;s/sm_86/$gpu/}" \
      "$1/cmake/kokkos_arch.cmake"
    sed -i "/KOKKOS_ARCH_AMPERE86/{p;s/AMPERE86/$name/}" "$1/cmake/KokkosCore_config.h.in"
    sed -i "s/case 86: return 8;/case ${gpu#sm_}: &/" "$cuda/Kokkos_Cuda_BlockSize_Deduction.hpp"
  fi
  sed -i "s/^default_arch=.*/default_arch=\"$gpu\"/" "$1/bin/nvcc_wrapper"
  # It asks for the least L1 cache for team kernels and the most for others, and each change may
  # wait for the GPU. The driver knows what a kernel needs.
  sed -i -E 's/cudaFuncCachePrefer(Shared|L1)/cudaFuncCachePreferNone/g' \
    "$cuda/Kokkos_Cuda_KernelLaunch.hpp" "$cuda/Kokkos_Cuda_Instance.cpp"
  # Its fp16 header no longer compiles, and Keel has 16-bit types of its own.
  : >"$cuda/Kokkos_Cuda_Half.hpp"
  if (($(nvcc --version | sed -n 's/.*release \([0-9]*\).*/\1/p') >= 13)); then
    sed -i 's/\(cudaMemPrefetchAsync(ptr, bytes,\) space.cuda_device(),/\1 (cudaMemLocation{cudaMemLocationTypeDevice, space.cuda_device()}), 0,/' \
      "$cuda/Kokkos_CudaSpace.cpp"
  fi
}

build_kokkos() {
  local backend=$1 work=$2 prefix=$3 gpu=${KEEL_GPU:-$default_gpu}
  local options=(-G Ninja -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON
    -DCMAKE_INSTALL_LIBDIR=lib -DKokkos_ENABLE_OPENMP=ON)
  cp -r "$cache/kokkos-source" "$work/kokkos"
  if [[ $backend == cuda ]]; then
    nvcc --list-gpu-code | grep -qx "$gpu" || die "this nvcc cannot compile for $gpu. Use a newer one."
    adapt_kokkos_to_cuda "$work/kokkos" "$gpu"
    options+=("-DCMAKE_CXX_COMPILER=$work/kokkos/bin/nvcc_wrapper" -DCMAKE_CXX_STANDARD=17
      -DKokkos_ENABLE_CUDA=ON -DKokkos_ENABLE_CUDA_LAMBDA=ON "-DKokkos_ARCH_$(kokkos_architecture "$gpu")=ON")
  else
    options+=(-DCMAKE_CXX_STANDARD=20)
  fi
  say "Building Kokkos into $prefix (a minute or two, once)"
  {
    quietly cmake -S "$work/kokkos" -B "$work/build" "${options[@]}" &&
      quietly cmake --build "$work/build" &&
      quietly cmake --install "$work/build" --prefix "$work/prefix"
  } || die "Kokkos did not build. Set Kokkos_ROOT to a shared build of your own."
  cp "$work/kokkos/LICENSE" "$work/prefix"
  echo "$cuda_edits" >"$work/prefix/built-by-keel"
  # Renamed last, so that an interrupted build is never taken for a whole one.
  mv -T "$work/prefix" "$prefix"
}

# provide_kokkos openmp|cuda [PREFIX...]: as find-kokkos, but builds one if there is none.
provide_kokkos() {
  local backend=$1 status=0 prefix=$cache/kokkos-$1
  if [[ $backend == cuda ]]; then
    prefix+=-${KEEL_GPU:-$default_gpu}
    [[ ! -e $prefix/built-by-keel || $(<"$prefix/built-by-keel") == "$cuda_edits" ]] || rm -rf "$prefix"
  fi
  "$root/tools/lib/find-kokkos" "$@" || status=$?
  ((status == 1)) || return "$status"
  mkdir -p "$cache"
  (
    set -e
    flock 9
    [[ -d $prefix ]] && exit
    work=$(mktemp -d "$cache/kokkos-work.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    fetch_kokkos_source "$work"
    build_kokkos "$backend" "$work" "$prefix"
  ) 9>"$cache/kokkos.lock" >&2
  echo "$prefix"
}
