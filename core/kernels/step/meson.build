update_sources += files('step.cpp')
kokkos_sources += files('draw.cpp')
