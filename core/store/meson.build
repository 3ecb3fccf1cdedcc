io_sources += files(
  'checkpoint.cpp',
  'checkpoint_folder.cpp',
  'checkpoint_manifest.cpp',
  'elements.cpp',
  'fresh.cpp',
  'hub_cache.cpp',
  'hub_export.cpp',
  'hub_folder.cpp',
  'hub_mapping.cpp',
  'safetensors.cpp',
  'transposed_reader.cpp',
)
