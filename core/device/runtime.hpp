#pragma once

#include <keel/tensor.hpp>
#include <string>

namespace keel {

/// What one rank may use of its host.
struct HostShare {
  int threads = 1;
  int local_rank = 0;  // picks the GPU
  int local_ranks = 1;
  std::string reason;  // why that many threads
};

/// Keeps Kokkos running. Process (comm/process.hpp) makes the only one.
class Runtime {
 public:
  /// On a CUDA build with no GPU to use, throws an error of one line.
  explicit Runtime(HostShare const& share);
  ~Runtime();
  Runtime(Runtime const&) = delete;
  Runtime& operator=(Runtime const&) = delete;

  /// One line for the user, such as "4 threads a rank (8 cores shared by 2 ranks)".
  std::string const& summary() const { return summary_; }

 private:
  std::string summary_;
};

/// This build's kind of hardware, and the running Runtime's threads, which are the same on all
/// ranks. Without a Runtime, the threads that a lone rank would choose here.
Target this_target();

/// What Launch::space points to: a Kokkos::DefaultExecutionSpace or, for the host, a
/// Kokkos::DefaultHostExecutionSpace. It needs a Runtime.
void const* execution_space(bool on_host);

}  // namespace keel
