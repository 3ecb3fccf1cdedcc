core_sources += files(
  'catalog.cpp',
  'data_section.cpp',
  'keys.cpp',
  'load_spec.cpp',
  'misplaced.cpp',
  'optimizer_section.cpp',
  'read_spec.cpp',
  'rewards_section.cpp',
  'schema.cpp',
  'yaml.cpp',
)

io_sources += files('json.cpp')
