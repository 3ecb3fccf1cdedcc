update_sources += files('fixed_order.cpp', 'step.cpp')
kokkos_sources += files('draw.cpp')
