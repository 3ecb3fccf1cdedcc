test_sources += files(
  'checkpoint_test.cpp',
  'gguf_test.cpp',
  'hub_test.cpp',
  'quantised_test.cpp',
  'safetensors_test.cpp',
)
