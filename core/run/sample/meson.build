core_sources += files(
  'predictor.cpp',
  'sampling.cpp',
)
