core_sources += files(
  'kernel_choices.cpp',
  'plan_report.cpp',
  'summary.cpp',
)
