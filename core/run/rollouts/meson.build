core_sources += files(
  'reward_command.cpp',
  'rewards.cpp',
  'rollout_tally.cpp',
  'rollouts.cpp',
)
