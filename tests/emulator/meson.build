# gpu/ is read first, by the top-level file.
executable('keel-launches', 'launches.cpp', dependencies: [core, kokkos])
doubles = declare_dependency(sources: files('launches_test.cpp'))
