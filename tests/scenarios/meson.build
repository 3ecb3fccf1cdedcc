test_sources += files(
  'loss_and_clipping_test.cpp',
  'loss_terms_test.cpp',
  'optimizer_test.cpp',
  'random_graph_test.cpp',
  'recompute_test.cpp',
)
