core_sources += files(
  'generator.cpp',
  'text_ends.cpp',
)
