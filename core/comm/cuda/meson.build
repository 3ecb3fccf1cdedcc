backend_sources += files(
  'backend.cpp',
  'nccl_calls.cpp',
  'nccl_communicator.cpp',
  'nccl_teams.cpp',
)
