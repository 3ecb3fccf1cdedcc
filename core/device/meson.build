backend_sources += files(
  'copy_queue.cpp',
  'device.cpp',
  'disk_arena.cpp',
  'host.cpp',
  'mapping.cpp',
  'processor_check.cpp',
)

kokkos_sources += files('runtime.cpp')

subdir(backend)
