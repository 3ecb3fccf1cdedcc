plain_plugins += [
  'layout/context.cpp',
  'layout/data.cpp',
  'layout/expert.cpp',
  'layout/pipeline.cpp',
  'layout/tensor.cpp',
]
