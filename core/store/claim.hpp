#pragma once

#include <filesystem>

namespace keel {

/// Tells other processes that a file is in use, for as long as this lives and no longer than its
/// process. On a file system without locks it tells nothing, and is never refused.
class Claim {
 public:
  enum class Kind {
    to_read,    // shared with other readers; waits for a remover
    to_remove,  // refused while anyone else has one
  };
  Claim(std::filesystem::path const& file, Kind kind);
  ~Claim();
  Claim(Claim const&) = delete;
  Claim& operator=(Claim const&) = delete;

  bool refused() const { return refused_; }

 private:
  int descriptor_;
  bool refused_ = false;
};

}  // namespace keel
