io_sources += files(
  'array_file.cpp',
  'byte_reader.cpp',
  'data_files.cpp',
  'file_format.cpp',
  'json_reader.cpp',
  'json_row.cpp',
  'json_values.cpp',
  'json_walk.cpp',
  'parquet_reader.cpp',
  'row_reader.cpp',
  'table_reader.cpp',
  'text_reader.cpp',
)
