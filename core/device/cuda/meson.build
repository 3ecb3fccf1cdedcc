backend_sources += files(
  'backend.cpp',
  'gpu_device.cpp',
  'handles.cpp',
)
