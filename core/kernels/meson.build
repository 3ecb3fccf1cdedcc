backend_sources += files('builtin.cpp')

kokkos_sources += files(
  'activation.cpp',
  'attention.cpp',
  'broadcast.cpp',
  'embedding.cpp',
  'linear.cpp',
  'loss.cpp',
  'norm.cpp',
  'rope.cpp',
  'shape.cpp',
  'stamp.cpp',
)

subdir('step')
subdir(backend)
