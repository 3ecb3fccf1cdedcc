# Keel's tools and libraries, for a machine where you have no root:
#
#   conda env create -f environment.yml && conda activate keel && tools/build
#
# The compiler and MPI are left out, since a cluster's own MPI knows its network: load their
# modules. So is Kokkos, which has to suit your GPU, and libcsv, which conda-forge lacks: see
# docs/install.md.
name: keel
channels:
  - conda-forge
dependencies:
  - bzip2
  - cli11
  - cmake
  - doctest
  - fmt
  - liblzma-devel
  - libutf8proc
  - meson >=1.0
  - ninja
  - nlohmann_json
  - pcre2
  - pkg-config
  - xxhash
  - yaml-cpp
  - zlib
  - zstd
