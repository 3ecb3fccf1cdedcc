test_sources += files(
  'auto_test.cpp',
  'averaging_test.cpp',
  'lora_test.cpp',
  'optimizer_test.cpp',
  'refined_test.cpp',
  'reward_test.cpp',
  'transform_test.cpp',
)
