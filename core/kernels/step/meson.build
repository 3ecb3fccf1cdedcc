update_sources += files('step.cpp')
kokkos_sources += files('../arithmetic.cpp', '../softmax.cpp', '../take_tokens.cpp')
