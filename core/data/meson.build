io_sources += files(
  'chat.cpp',
  'collator.cpp',
  'dataset.cpp',
  'model_inputs.cpp',
  'row_encoder.cpp',
  'unicode.cpp',
)

subdir('files')
subdir('jinja')
subdir('sources')
subdir('tokenizer')
