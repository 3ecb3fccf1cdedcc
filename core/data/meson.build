io_sources += files(
  'array_file.cpp',
  'chat.cpp',
  'collator.cpp',
  'corpus_cache.cpp',
  'data_files.cpp',
  'dataset.cpp',
  'example_source.cpp',
  'file.cpp',
  'json_row.cpp',
  'json_walk.cpp',
  'model_inputs.cpp',
  'row_encoder.cpp',
  'sampling.cpp',
  'text_reader.cpp',
  'text_stream.cpp',
  'tokenizer.cpp',
)

subdir('jinja')
subdir('sources')
subdir('tokenizer')
