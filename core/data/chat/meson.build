io_sources += files(
  'answers.cpp',
  'conversation.cpp',
  'script.cpp',
)
