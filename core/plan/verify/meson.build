core_sources += files(
  'representatives.cpp',
  'verify_communication.cpp',
  'verify_memory.cpp',
)
