io_sources += files(
  'answers.cpp',
  'conversation.cpp',
  'omissions.cpp',
  'rewordings.cpp',
  'script.cpp',
  'template_words.cpp',
)
