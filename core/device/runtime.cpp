#include "device/runtime.hpp"

#include <omp.h>

#include <Kokkos_Core.hpp>
#include <stdexcept>

#include "base/units.hpp"
#include "device/backend.hpp"
#include "device/host.hpp"

namespace keel {
namespace {

struct Running {
  int threads = 1;
  Kokkos::DefaultExecutionSpace device;
  Kokkos::DefaultHostExecutionSpace host;
};

// On the heap, so that a process that exits early destroys no execution space after Kokkos.
Running* running = nullptr;

void start_kokkos(int threads, int gpu) {
#if KOKKOS_VERSION >= 30700
  Kokkos::InitializationSettings settings;
  settings.set_num_threads(threads).set_disable_warnings(true);
  if (gpu >= 0) settings.set_device_id(gpu);
#else
  Kokkos::InitArguments settings;
  settings.num_threads = threads;
  settings.device_id = gpu;
  settings.disable_warnings = true;
#endif
  Kokkos::initialize(settings);
}

Running const& need_runtime() {
  if (running == nullptr) throw std::logic_error("a kernel cannot run before Process::runtime()");
  return *running;
}

}  // namespace

Runtime::Runtime(HostShare const& share) {
  if (running != nullptr) throw std::logic_error("a process has only one Runtime");
  Gpu const gpu = choose_gpu(share);
  start_kokkos(share.threads, gpu.index);
  omp_set_num_threads(share.threads);  // for the host's loops outside Kokkos
  running = new Running;
  running->threads = share.threads;
  summary_ = counted(share.threads, "thread") + " a rank (" + share.reason + ")";
  if (gpu.index >= 0) summary_ = gpu.name + ", " + summary_;
}

Runtime::~Runtime() {
  delete running;
  running = nullptr;
  Kokkos::finalize();
}

Target this_target() {
  Target target = built_target();
  target.threads = running != nullptr ? running->threads : choose_share(host_facts()).threads;
  return target;
}

void const* execution_space(bool on_host) {
  if (on_host) return &need_runtime().host;
  return &need_runtime().device;
}

void* compute_stream() {
#ifdef KOKKOS_ENABLE_CUDA
  return need_runtime().device.cuda_stream();
#else
  return nullptr;
#endif
}

}  // namespace keel
