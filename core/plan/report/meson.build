core_sources += files(
  'plan_report.cpp',
  'summary.cpp',
)
