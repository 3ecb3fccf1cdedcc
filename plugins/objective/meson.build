plain_plugins += [
  'objective/causal_lm.cpp',
  'objective/classification.cpp',
  'objective/generic.cpp',
  'objective/masked_lm.cpp',
]
