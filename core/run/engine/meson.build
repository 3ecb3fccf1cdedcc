core_sources += files(
  'checkpoint_writer.cpp',
  'checkpointing.cpp',
  'decoder.cpp',
  'engine.cpp',
  'engine_state.cpp',
  'machine.cpp',
  'packed_feed.cpp',
  'profile.cpp',
  'scheduler.cpp',
  'shard_file.cpp',
  'stopwatch.cpp',
)
