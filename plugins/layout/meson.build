plain_plugins += [
  'layout/data.cpp',
  'layout/pipeline.cpp',
  'layout/tensor.cpp',
]
