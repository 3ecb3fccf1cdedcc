#include "data/sources/cache_folder.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <keel/error.hpp>
#include <map>
#include <random>
#include <sstream>
#include <system_error>
#include <vector>

namespace keel {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t entry_name_length = 32;
/// Locks may not reach across hosts, so a job elsewhere counts as running for this long.
constexpr std::chrono::days longest_silence{7};

std::string job_prefix() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return std::string(host.data()) + "@";
}

void make_private_folder(fs::path const& folder) {
  if (::mkdir(folder.c_str(), S_IRWXU) == 0 || errno == EEXIST) return;
  throw std::system_error(errno, std::generic_category(), folder.string());
}

/// Returns false if the folder is there, and is another user's.
bool close_to_others(fs::path const& folder) {
  struct stat status {};
  if (::stat(folder.c_str(), &status) != 0 || (status.st_mode & (S_IRWXG | S_IRWXO)) == 0) {
    return true;
  }
  // Some file systems have no modes, or show all files under one user.
  return ::chmod(folder.c_str(), status.st_mode & S_IRWXU) == 0 || status.st_uid == ::geteuid();
}

std::vector<fs::path> listed_in(fs::path const& folder) {
  std::error_code absent;
  return {fs::directory_iterator(folder, absent), fs::directory_iterator()};
}

/// Nothing if it cannot be read, as when its job has just removed it.
std::string contents_if_any(fs::path const& file) {
  try {
    return read_whole_file(file, std::int64_t{1} << 30);
  } catch (InputError const&) {
    return {};
  }
}

bool has_ended(fs::path const& job) {
  std::error_code absent;
  auto const last_heard = fs::last_write_time(job / "lock", absent);
  if (absent) return true;
  auto const lock = File::open_or_create(job / "lock").try_lock();
  if (lock == File::Lock::taken_by_another) return false;
  bool const ran_here = job.filename().string().starts_with(job_prefix());
  return (ran_here && lock == File::Lock::held) ||
         fs::file_time_type::clock::now() - last_heard > longest_silence;
}

/// Anything else is not Keel's to remove, or is still being written.
bool is_entry(fs::path const& folder) {
  std::error_code ignored;
  return folder.filename().string().size() == entry_name_length &&
         fs::exists(folder / "receipt", ignored);
}

struct CachedEntry {
  fs::file_time_type used;
  std::int64_t bytes = 0;
  std::string name;
};

std::vector<CachedEntry> entries_in(fs::path const& corpora) {
  std::vector<CachedEntry> entries;
  for (auto const& folder : listed_in(corpora)) {
    std::error_code gone;
    CachedEntry entry{fs::last_write_time(folder, gone), 0, folder.filename()};
    if (gone || !is_entry(folder)) continue;
    for (auto const& file : listed_in(folder)) {
      auto const bytes = fs::file_size(file, gone);
      if (!gone) entry.bytes += static_cast<std::int64_t>(bytes);
    }
    entries.push_back(std::move(entry));
  }
  return entries;
}

}  // namespace

std::shared_ptr<CacheFolder> CacheFolder::at(fs::path const& root) {
  static std::mutex mutex;
  static std::map<fs::path, std::weak_ptr<CacheFolder>> in_use;
  std::lock_guard const lock(mutex);
  auto cache = in_use[root].lock();
  if (!cache) in_use[root] = cache = std::make_shared<CacheFolder>(root);
  return cache;
}

CacheFolder::CacheFolder(fs::path root) : root_(std::move(root)) {
  // Until Keel has written there, a folder of that name is the user's own.
  std::error_code absent;
  bool const is_a_cache =
      std::any_of(fs::directory_iterator(corpora(), absent), fs::directory_iterator(), is_entry);
  is_anothers_ = is_a_cache && !close_to_others(corpora());
}

CacheFolder::~CacheFolder() {
  job_lock_.reset();
  std::error_code ignored;
  if (!job_.empty()) fs::remove_all(job_, ignored);
}

void CacheFolder::join() {
  std::lock_guard const lock(mutex_);
  if (job_lock_) return;
  if (!close_to_others(corpora()) || !close_to_others(index())) {
    throw InputError({root_.string()},
                     "this cache is another user's, who could read your data in it. Set data.cache "
                     "to a folder of your own.");
  }
  if (root_.has_parent_path()) fs::create_directories(root_.parent_path());
  for (auto const& folder : {root_, corpora(), index(), index() / "links", index() / "jobs"})
    make_private_folder(folder);
  job_ = index() / "jobs" / fmt::format("{}{:08x}", job_prefix(), std::random_device{}());
  make_private_folder(job_);
  // Under its name, the file is never seen unlocked.
  auto file = File::create(job_ / "new-lock");
  file.try_lock();
  fs::rename(file.path(), job_ / "lock");
  job_lock_ = std::move(file);
}

std::set<std::string> CacheFolder::claimed_entries() const {
  std::set<std::string> claimed;
  for (auto const& job : listed_in(index() / "jobs")) {
    std::istringstream names(contents_if_any(job / "claims"));
    for (std::string name; names >> name;) claimed.insert(name);
  }
  return claimed;
}

void CacheFolder::remove_dead_jobs() const {
  for (auto const& job : listed_in(index() / "jobs")) {
    try {
      // A job may be between making its folder and its lock.
      bool const is_new =
          fs::file_time_type::clock::now() - fs::last_write_time(job) < std::chrono::minutes(10);
      if (job == job_ || (is_new && !fs::exists(job / "lock"))) continue;
      if (has_ended(job)) fs::remove_all(job);
    } catch (std::system_error const&) {
      continue;  // it is removing itself
    }
  }
}

std::optional<std::string> CacheFolder::linked(std::string const& key) const {
  auto const link = index() / "links" / key;
  if (std::error_code ignored; is_anothers_ || !fs::exists(link, ignored)) return std::nullopt;
  auto name = contents_if_any(link);
  bool const is_sound = name.size() == entry_name_length &&
                        name.find_first_not_of("0123456789abcdef") == std::string::npos;
  return is_sound ? std::optional(std::move(name)) : std::nullopt;
}

void CacheFolder::link(std::string const& key, std::string const& name) {
  join();
  auto const draft = job_ / fmt::format("link-{:08x}", std::random_device{}());
  File::create(draft).append(name);
  fs::rename(draft, index() / "links" / key);
}

fs::path CacheFolder::claim(std::string const& name) {
  auto folder = corpora() / name;
  try {
    join();
    std::lock_guard const lock(mutex_);
    // Closing the file sends the claim to a file server.
    File::open_or_create(job_ / "claims").append(name + "\n");
    auto const now = fs::file_time_type::clock::now();
    fs::last_write_time(job_ / "lock", now);
    fs::last_write_time(folder, now);
  } catch (std::system_error const&) {
    return folder;  // there is no such entry yet, or the cache is read-only, and nobody trims it
  }
  return folder;
}

File CacheFolder::lock_file(std::string const& key) {
  join();
  return File::open_or_create(index() / (key + ".lock"));
}

CacheFolder::Turn::Turn(CacheFolder& cache, std::string const& key) : file_(cache.lock_file(key)) {
  file_.lock();
  // NFS remembers that a name was missing until its folder is seen to change.
  cache.link("seen", "");
}

CacheFolder::Turn::~Turn() {
  std::error_code ignored;
  fs::remove(file_.path(), ignored);
}

fs::path CacheFolder::new_workspace() {
  join();
  std::lock_guard const lock(mutex_);
  if (workspaces_ == 0) remove_dead_jobs();
  auto folder = job_ / std::to_string(++workspaces_);
  make_private_folder(folder);
  return folder;
}

void CacheFolder::remove_dangling_links() const {
  std::error_code ignored;
  for (auto const& link : fs::directory_iterator(index() / "links", ignored)) {
    auto const name = linked(link.path().filename());
    if (name && !fs::exists(corpora() / *name, ignored)) fs::remove(link, ignored);
  }
}

void CacheFolder::trim(std::int64_t limit) {
  if (!job_lock_) return;  // a job that has no use for the cache leaves it alone
  auto entries = entries_in(corpora());
  std::int64_t total = 0;
  for (auto const& entry : entries) total += entry.bytes;
  if (total <= limit) return;
  std::ranges::sort(entries, {}, &CachedEntry::used);

  auto const bin = new_workspace();
  std::error_code ignored;
  auto const claimed = claimed_entries();
  for (auto const& entry : entries) {
    if (total <= limit || claimed.contains(entry.name)) continue;
    // Moved first, so that nobody finds half of it.
    fs::rename(corpora() / entry.name, bin / entry.name, ignored);
    total -= entry.bytes;
  }
  // A job claims before it opens, so one that has opened an entry meanwhile shows up now.
  for (auto const& name : claimed_entries()) fs::rename(bin / name, corpora() / name, ignored);
  remove_dangling_links();
  fs::remove_all(bin, ignored);
}

}  // namespace keel
