# shellcheck shell=bash
# Finds the tools and libraries that the build needs, and installs the rest. Sourced.

# Lets pkg-config see what conda and modules provide.
use_user_prefixes() {
  local prefix folder
  while read -r prefix; do
    for folder in "$prefix"/{lib,lib64,share}/pkgconfig; do
      [[ -d $folder && :${PKG_CONFIG_PATH:-}: != *:$folder:* ]] || continue
      export PKG_CONFIG_PATH=${PKG_CONFIG_PATH:+$PKG_CONFIG_PATH:}$folder
    done
  done < <(user_prefixes)
}

# have_library PKG_CONFIG_NAME HEADER
have_library() {
  pkg-config --exists "$1" 2>/dev/null && return
  local prefix
  while read -r prefix; do
    [[ -e $prefix/include/$2 ]] && return
  done < <(user_prefixes)
  [[ -e /usr/include/$2 ]] && return
  # shellcheck disable=SC2086 # CXX may carry a launcher, and the flags are several words
  printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$2" |
    ${CXX:-c++} ${CPPFLAGS:-} ${CXXFLAGS:-} -E -x c++ - &>/dev/null
}

# Prints "DEBIAN_PACKAGE description" for each thing that is missing.
missing_dependencies() {
  local compiler=${CXX:-c++}
  have "${compiler%% *}" || echo "g++ a C++20 compiler"
  have meson || echo "meson Meson 1.0 or later"
  have ninja || echo "ninja-build Ninja"
  have cmake || echo "cmake CMake"
  have pkg-config || echo "pkg-config pkg-config"
  have mpicxx || echo "libopenmpi-dev MPI's compiler wrapper, mpicxx"
  have mpirun || have srun || echo "openmpi-bin MPI's launcher, mpirun"
  have_library fmt fmt/core.h || echo "libfmt-dev fmt"
  have_library yaml-cpp yaml-cpp/yaml.h || echo "libyaml-cpp-dev yaml-cpp"
  have_library nlohmann_json nlohmann/json.hpp || echo "nlohmann-json3-dev nlohmann-json"
  have_library CLI11 CLI/CLI.hpp || echo "libcli11-dev CLI11"
  have_library doctest doctest/doctest.h || echo "doctest-dev doctest"
  have_library libpcre2-8 pcre2.h || echo "libpcre2-dev PCRE2"
  have_library libutf8proc utf8proc.h || echo "libutf8proc-dev utf8proc"
  have_library libxxhash xxhash.h || echo "libxxhash-dev xxHash"
  have_library zlib zlib.h || echo "zlib1g-dev zlib"
  have_library libzstd zstd.h || echo "libzstd-dev Zstandard"
  have_library liblzma lzma.h || echo "liblzma-dev liblzma"
  have_library bzip2 bzlib.h || echo "libbz2-dev bzip2"
  have_library libcsv csv.h || echo "libcsv-dev libcsv, which Spack has and conda-forge lacks"
}

# The same for a wheel: pip fetches Meson, Ninja and MPI, and there are no tests.
missing_for_wheel() {
  missing_dependencies | sed -E '/^(meson|ninja-build|libopenmpi-dev|openmpi-bin|doctest-dev) /d'
}

# Builds libcsv from the distribution's source, which needs no root, and adds it to the prefixes.
provide_libcsv() {
  # shellcheck disable=SC2154 # common.sh sets it
  local folder=$cache/libcsv work
  if [[ ! -d $folder ]]; then
    mkdir -p "$cache"
    work=$(mktemp -d "$folder.XXXXXX")
    mkdir -p "$work"/{source,kept/include,kept/lib}
    # shellcheck disable=SC2086 # CXX may carry a launcher
    if private_apt "$work" deb-src source --download-only libcsv &&
      tar -xf "$work"/libcsv_*.orig.tar.* -C "$work/source" --strip-components=1 --no-same-owner &&
      quietly ${CXX:-c++} -x c -O2 -fPIC -c "$work/source/libcsv.c" -o "$work/libcsv.o"; then
      ar rcs "$work/kept/lib/libcsv.a" "$work/libcsv.o"
      cp "$work/source/csv.h" "$work/kept/include"
      mv -T "$work/kept" "$folder"
    fi
    rm -rf "$work"
  fi
  [[ ! -d $folder ]] || export CMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH:+$CMAKE_PREFIX_PATH:}$folder
}

install_dependencies() { install_listed_by missing_dependencies; }

install_listed_by() {
  use_user_prefixes
  have_library libcsv csv.h || can_install || provide_libcsv
  local missing packages
  missing=$("$1")
  [[ -n $missing ]] || return 0
  if can_install; then
    mapfile -t packages < <(cut -d' ' -f1 <<<"$missing")
    have ccache || packages+=(ccache)
    apt_install "${packages[@]}"
    return
  fi
  say "Keel needs these, and cannot install them here (Debian's package in brackets):"
  sed -E 's/^([^ ]+) (.*)/  \2 [\1]/' <<<"$missing" >&2
  say "Load your site's modules for the compiler and MPI. For the rest, load modules too, or run"
  say "  conda env create -f environment.yml && conda activate keel"
  exit 1
}

# fetch_wheel REQUIREMENT FOLDER: unpacks a Python wheel there, for the C++ files in it.
fetch_wheel() {
  if ! python3 -m pip --version &>/dev/null && can_install; then apt_install python3-pip; fi
  quietly python3 -m pip download --no-deps --only-binary :all: --dest "$2" "$1" &&
    python3 -m zipfile --extract "$2"/*.whl "$2"
}

# Prints the folder of a parquet.pc. Debian 12 has no Apache Arrow, so unless conda or a module
# gives it, it comes from the wheel in which Arrow ships its C++ libraries.
provide_arrow() {
  local version=27.0.0 work library
  pkg-config --atleast-version=21 parquet && pkg-config --variable=pcfiledir parquet && return
  # shellcheck disable=SC2154 # common.sh sets it
  local folder=$cache/arrow-$version
  if [[ ! -d $folder ]]; then
    say "Fetching Apache Arrow (once)"
    mkdir -p "$cache"
    work=$(mktemp -d "$folder.XXXXXX")
    if ! fetch_wheel "pyarrow==$version" "$work"; then
      rm -rf "$work"
      die "could not fetch Apache Arrow. conda-forge has it too, as libparquet."
    fi
    mkdir -p "$work/kept/lib/pkgconfig"
    mv "$work/pyarrow/include" "$work/kept"
    for library in "$work"/pyarrow/lib{arrow,parquet}.so.*; do
      mv "$library" "$work/kept/lib"
      library=${library##*/}
      ln -s "$library" "$work/kept/lib/${library%.*}"
    done
    cat >"$work/kept/lib/pkgconfig/parquet.pc" <<END
libdir=$folder/lib
Name: Apache Parquet
Description: From the pyarrow wheel
Version: $version
Cflags: -I$folder/include
Libs: -L\${libdir} -Wl,-rpath,\${libdir} -lparquet -larrow
END
    mv -T "$work/kept" "$folder"
    rm -rf "$work"
  fi
  echo "$folder/lib/pkgconfig"
}

# Prints the include folder of NVIDIA's header-only front end to cuDNN, which comes in a Python
# wheel. Keel builds without it, so failing to fetch it is only a warning.
provide_cudnn_frontend() {
  local version=1.35.1 work
  # shellcheck disable=SC2154 # common.sh sets it
  local folder=$cache/cudnn-frontend-$version
  if [[ ! -d $folder ]]; then
    say "Fetching the cuDNN front end (once)"
    mkdir -p "$cache"
    work=$(mktemp -d "$folder.XXXXXX")
    fetch_wheel "nvidia-cudnn-frontend==$version" "$work" && mkdir "$work/kept" &&
      mv "$work/include" "$work/kept" && mv -T "$work/kept" "$folder"
    rm -rf "$work"
  fi
  # The headers find each other through "../include".
  [[ -d $folder ]] && echo "$folder/include" && return
  say "Warning: without the cuDNN front end, attention uses the slower portable kernels."
  say "If you have its headers, give -Dcudnn_frontend=INCLUDE_FOLDER."
}
