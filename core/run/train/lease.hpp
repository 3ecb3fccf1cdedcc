#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <thread>

namespace keel {

/// A hold on a folder that needs no locks: a file that only one process can create, and whose time
/// that process keeps moving. Some file systems have no locks, and others only within one host.
class Lease {
 public:
  /// Null if a live process has it. One that has died is replaced, which may take `patience`
  /// seconds of watching its file. `holds_lock` says that no process of this host can be the
  /// holder. Throws a std::system_error if the file cannot be written.
  static std::unique_ptr<Lease> take(std::filesystem::path const& folder, bool holds_lock,
                                     double patience = usual_patience);

  /// Whether a live process has it, which may likewise take time to tell.
  static bool is_taken(std::filesystem::path const& folder, bool holds_lock,
                       double patience = usual_patience);

  ~Lease();
  Lease(Lease const&) = delete;
  Lease& operator=(Lease const&) = delete;

  /// False once another process has taken this one for dead.
  bool is_held() const;
  /// For a folder that has been renamed.
  void follow(std::filesystem::path const& folder);

  static constexpr double usual_patience = 30;

 private:
  Lease(std::filesystem::path file, int descriptor);

  std::filesystem::path file_;
  int descriptor_;
  std::jthread heartbeat_;
};

/// Whether an open file is still the one that has this path.
bool is_still_at(int descriptor, std::filesystem::path const& path);

}  // namespace keel
