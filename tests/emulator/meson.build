# gpu/ is read first, by the top-level file.
executable('keel-launches', 'launches.cpp', dependencies: [core, kokkos])
