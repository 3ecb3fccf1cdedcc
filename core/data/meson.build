io_sources += files(
  'chat.cpp',
  'collator.cpp',
  'dataset.cpp',
  'label_checks.cpp',
  'last_match.cpp',
  'lengths.cpp',
  'model_inputs.cpp',
  'needed_length.cpp',
  'origin_record.cpp',
  'preview.cpp',
  'prompts.cpp',
  'shared_starts.cpp',
  'reference_table.cpp',
  'unicode.cpp',
)

subdir('chat')
subdir('files')
subdir('jinja')
subdir('rows')
subdir('sources')
subdir('tokenizer')
