plain_plugins += [
  'objective/causal_lm.cpp',
  'objective/classification.cpp',
  'objective/distill.cpp',
  'objective/dpo.cpp',
  'objective/generic.cpp',
  'objective/grpo.cpp',
  'objective/kto.cpp',
  'objective/masked_lm.cpp',
  'objective/multi_label.cpp',
  'objective/orpo.cpp',
  'objective/regression.cpp',
  'objective/reward.cpp',
  'objective/simpo.cpp',
]
kokkos_plugins += 'objective/token_classification.cpp'
