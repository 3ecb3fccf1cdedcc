io_sources += files(
  'array_file.cpp',
  'data_files.cpp',
  'json_row.cpp',
  'json_walk.cpp',
  'row_reader.cpp',
  'text_reader.cpp',
)
