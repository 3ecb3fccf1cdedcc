plain_plugins += [
  'layout/data.cpp',
  'layout/expert.cpp',
  'layout/pipeline.cpp',
  'layout/tensor.cpp',
]
