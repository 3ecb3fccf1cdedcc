core_sources += files(
  'buckets.cpp',
  'leaves.cpp',
  'mesh_layout.cpp',
  'pipeline_schedule.cpp',
  'policy.cpp',
  'propagate.cpp',
  'units.cpp',
  'whole_blocks.cpp',
)
