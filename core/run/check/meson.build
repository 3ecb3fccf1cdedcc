core_sources += files(
  'exact_rank.cpp',
  'op_gradients.cpp',
  'plain_rank.cpp',
  'shared_routing.cpp',
)
