io_sources += files(
  'expression.cpp',
  'lexer.cpp',
  'template.cpp',
  'values.cpp',
)
