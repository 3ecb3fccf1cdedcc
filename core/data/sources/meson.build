io_sources += files(
  'array_examples.cpp',
  'json_examples.cpp',
  'sources.cpp',
  'stream.cpp',
)
