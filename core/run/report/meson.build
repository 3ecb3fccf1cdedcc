core_sources += files(
  'axis.cpp',
  'chart.cpp',
  'html.cpp',
  'plan_page.cpp',
  'run_page.cpp',
  'run_record.cpp',
)
