core_sources += files(
  'cost.cpp',
  'cut_into_stages.cpp',
  'differentiate.cpp',
  'forward_pass.cpp',
  'fuse.cpp',
  'join.cpp',
  'phases.cpp',
  'recompute.cpp',
  'replay.cpp',
  'shard.cpp',
  'token_loops.cpp',
)
