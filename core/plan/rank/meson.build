core_sources += files(
  'agenda.cpp',
  'allocate.cpp',
  'bucket_traffic.cpp',
  'close_loop.cpp',
  'matrix_updates.cpp',
  'node_emitter.cpp',
  'plan_builder.cpp',
  'reshard.cpp',
  'schedule.cpp',
  'staged_calls.cpp',
  'storage.cpp',
  'update.cpp',
)
