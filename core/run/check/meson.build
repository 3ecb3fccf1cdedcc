core_sources += files(
  'op_gradients.cpp',
  'plain_rank.cpp',
  'shared_routing.cpp',
)
