core_sources += files(
  'bindings.cpp',
  'draft.cpp',
  'expression.cpp',
  'lora.cpp',
  'model_file.cpp',
  'op_node.cpp',
  'operands.cpp',
  'queries.cpp',
  'scope.cpp',
  'syntax.cpp',
)
