core_sources += files(
  'plugin_loader.cpp',
  'plugin_stamp.cpp',
)
