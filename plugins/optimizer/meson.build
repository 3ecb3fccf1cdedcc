kokkos_plugins += [
  'optimizer/adam.cpp',
  'optimizer/adamw.cpp',
  'optimizer/momentum.cpp',
  'optimizer/muon.cpp',
  'optimizer/sgd.cpp',
]
