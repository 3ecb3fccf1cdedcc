io_sources += files(
  'added_tokens.cpp',
  'bpe.cpp',
  'decoder.cpp',
  'description.cpp',
  'framing.cpp',
  'normalizer.cpp',
  'pre_tokenizer.cpp',
  'tokenizer.cpp',
  'vocabulary.cpp',
  'wordpiece.cpp',
)
