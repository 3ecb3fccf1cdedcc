plain_plugins += [
  'reward/exact.cpp',
  'reward/length.cpp',
  'reward/number.cpp',
  'reward/regex.cpp',
]
