#include "base/stop_request.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

namespace keel {
namespace {

std::atomic<int> received = 0;
std::atomic<std::atomic<int>*> request = &received;

}  // namespace

void request_stop(int signal) { *request = signal; }

void share_stop_request(char const* file) {
  int const descriptor = open(file, O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return;
  void* const shared =
      mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  close(descriptor);
  if (shared != MAP_FAILED) request = static_cast<std::atomic<int>*>(shared);
}

int stop_signal() { return *request; }

void heed_stop_request() {
  if (stop_signal() != 0) throw Stopped();
}

}  // namespace keel
