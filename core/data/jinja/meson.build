io_sources += files(
  'expression.cpp',
  'filters.cpp',
  'lexer.cpp',
  'limits.cpp',
  'object.cpp',
  'operators.cpp',
  'predicates.cpp',
  'printing.cpp',
  'scope.cpp',
  'strings.cpp',
  'template.cpp',
  'text.cpp',
)
