#include "store/claim.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

namespace keel {

// NFS gives an exclusive lock only on a file that is open for writing.
Claim::Claim(std::filesystem::path const& file, Kind kind)
    : descriptor_(open(file.c_str(),
                       (kind == Kind::to_read ? O_RDONLY : O_RDWR) | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) return;
  refused_ = flock(descriptor_, kind == Kind::to_read ? LOCK_SH : LOCK_EX | LOCK_NB) != 0 &&
             errno == EWOULDBLOCK;
}

Claim::~Claim() {
  if (descriptor_ >= 0) close(descriptor_);
}

}  // namespace keel
