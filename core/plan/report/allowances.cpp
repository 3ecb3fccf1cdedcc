#include "plan/report/allowances.hpp"

namespace keel {

std::vector<NamedBytes> library_allowances(Job const& job) {
  if (job.target.kind != Target::Kind::cuda) return {};
  // About half is an H100's bare context. cuBLAS and cuDNN load their kernels beside it.
  std::vector<NamedBytes> assumed{{"CUDA context and library code", std::int64_t{1} << 30}};
  for (auto const& axis : job.mesh.axes) {
    if (axis.degree > 1) assumed.push_back({"NCCL on the " + axis.name + " axis", 256 << 20});
  }
  return assumed;
}

}  // namespace keel
