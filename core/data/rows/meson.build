io_sources += files(
  'class_names.cpp',
  'columns.cpp',
  'conversation_rows.cpp',
  'field_names.cpp',
  'number_rows.cpp',
  'prompt_file.cpp',
  'row_encoder.cpp',
  'row_text.cpp',
  'rows_to_label.cpp',
  'token_search.cpp',
  'unused_fields.cpp',
)
