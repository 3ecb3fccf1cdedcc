core_sources += files(
  'error.cpp',
  'number.cpp',
  'options.cpp',
  'paths.cpp',
  'suggest.cpp',
  'tensor.cpp',
  'text_file.cpp',
  'units.cpp',
  'value.cpp',
)
