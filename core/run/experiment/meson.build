core_sources += files(
  'agreement.cpp',
  'changes.cpp',
  'evaluation.cpp',
  'experiment.cpp',
  'experiment_data.cpp',
  'first_reading.cpp',
  'identity.cpp',
  'learning_rate.cpp',
  'model_source.cpp',
  'memory_check.cpp',
  'preflight.cpp',
  'recorded_base.cpp',
)
