#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "base/file.hpp"

namespace keel {

/// This process's use of data.cache, which jobs on other hosts may share:
///
///     corpora/NAME/             an entry, named after its contents and never changed
///     corpus-index/links/KEY    the name of the entry that some files and settings give
///     corpus-index/jobs/JOB/    the entries that a job claims, and those that it is building
///
/// Only the owner can enter either folder. Nothing is written until an entry is needed.
class CacheFolder {
 public:
  /// The same object for as long as anyone holds it. Claims end with it.
  static std::shared_ptr<CacheFolder> at(std::filesystem::path const& root);

  explicit CacheFolder(std::filesystem::path root);
  ~CacheFolder();
  CacheFolder(CacheFolder const&) = delete;
  CacheFolder& operator=(CacheFolder const&) = delete;

  std::optional<std::string> linked(std::string const& key) const;
  void link(std::string const& key, std::string const& name);

  /// The folder of an entry, if there is one, which no job will now remove.
  std::filesystem::path claim(std::string const& name);

  /// Keeps others who want the same key waiting, where the file system has locks.
  class Turn {
   public:
    Turn(CacheFolder& cache, std::string const& key);
    ~Turn();

   private:
    File file_;
  };

  /// An empty folder of this job's, from which an entry can be renamed into place.
  std::filesystem::path new_workspace();

  /// Removes unclaimed entries, those used longest ago first, until at most `limit` bytes are left.
  void trim(std::int64_t limit);

 private:
  std::filesystem::path corpora() const { return root_ / "corpora"; }
  std::filesystem::path index() const { return root_ / "corpus-index"; }
  /// Makes the folders, this job's too, the first time.
  void join();
  File lock_file(std::string const& key);
  std::set<std::string> claimed_entries() const;
  void remove_dead_jobs() const;
  void remove_dangling_links() const;

  std::filesystem::path root_;
  bool is_anothers_ = false;
  std::mutex mutex_;
  std::optional<File> job_lock_;  // held while this job lives
  std::filesystem::path job_;
  std::int64_t workspaces_ = 0;
};

}  // namespace keel
