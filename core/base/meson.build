core_sources += files(
  'checksum.cpp',
  'error.cpp',
  'file.cpp',
  'number.cpp',
  'options.cpp',
  'paths.cpp',
  'suggest.cpp',
  'tensor.cpp',
  'text_file.cpp',
  'units.cpp',
  'value.cpp',
)
