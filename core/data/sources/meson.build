io_sources += files(
  'array_examples.cpp',
  'corpus_cache.cpp',
  'example_source.cpp',
  'json_examples.cpp',
  'mix.cpp',
  'sources.cpp',
  'stream.cpp',
  'text_stream.cpp',
)
