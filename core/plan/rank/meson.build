core_sources += files(
  'allocate.cpp',
  'bucket_traffic.cpp',
  'node_emitter.cpp',
  'plan_builder.cpp',
  'reshard.cpp',
  'schedule.cpp',
  'staged_calls.cpp',
  'storage.cpp',
  'update.cpp',
)
