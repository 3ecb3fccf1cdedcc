core_sources += files(
  'allowances.cpp',
  'kernel_choices.cpp',
  'plan_report.cpp',
  'summary.cpp',
)
