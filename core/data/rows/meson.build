io_sources += files(
  'class_names.cpp',
  'conversation_rows.cpp',
  'number_rows.cpp',
  'row_encoder.cpp',
  'row_form.cpp',
)
