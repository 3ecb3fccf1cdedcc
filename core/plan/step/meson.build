core_sources += files(
  'chunk_head.cpp',
  'cost.cpp',
  'cut_into_stages.cpp',
  'differentiate.cpp',
  'forward_pass.cpp',
  'fuse.cpp',
  'recompute.cpp',
  'replay.cpp',
  'shard.cpp',
)
