core_sources += files(
  'catalog.cpp',
  'json.cpp',
  'keys.cpp',
  'load_spec.cpp',
  'misplaced.cpp',
  'read_spec.cpp',
  'schema.cpp',
  'yaml.cpp',
)
