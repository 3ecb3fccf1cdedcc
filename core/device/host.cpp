#include "device/host.hpp"

#include <fmt/core.h>
#include <omp.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>

#include "base/units.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

/// The file's first word, if it is a number. A cgroup writes "max" for no limit.
std::optional<std::int64_t> read_number(fs::path const& file) {
  std::int64_t value = 0;
  if (std::ifstream(file) >> value) return value;
  return std::nullopt;
}

/// The number after `key`, in a file with one key a line.
std::optional<std::int64_t> read_field(fs::path const& file, std::string const& key) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (line.starts_with(key + " ")) return std::atoll(line.c_str() + key.size());
  }
  return std::nullopt;
}

/// The folders of this process's cgroups and their ancestors, in both versions of the hierarchy.
/// In a container only the top one may exist.
std::vector<fs::path> cgroup_folders(fs::path const& root, std::string const& controller) {
  std::vector<fs::path> folders;
  std::ifstream stream(root / "proc/self/cgroup");
  for (std::string line; std::getline(stream, line);) {
    auto const first = line.find(':');
    auto const second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    auto const names = fmt::format(",{},", line.substr(first + 1, second - first - 1));
    fs::path folder = root / "sys/fs/cgroup";
    if (names != ",,") {
      if (names.find(fmt::format(",{},", controller)) == std::string::npos) continue;
      folder /= controller;
    }
    folders.push_back(folder);
    for (auto const& part : fs::path(line.substr(second + 1)).relative_path()) {
      folders.push_back(folder /= part);
    }
  }
  return folders;
}

std::optional<std::int64_t> cgroup_headroom(fs::path const& folder) {
  bool const unified = fs::exists(folder / "memory.max");
  auto const limit = read_number(folder / (unified ? "memory.max" : "memory.limit_in_bytes"));
  if (!limit) return std::nullopt;
  auto used =
      read_number(folder / (unified ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
  for (std::string const cache : {"inactive_file", "active_file"}) {
    used -= read_field(folder / "memory.stat", unified ? cache : "total_" + cache).value_or(0);
  }
  return std::max<std::int64_t>(*limit - std::max<std::int64_t>(used, 0), 0);
}

std::vector<int> usable_hardware_threads() {
  std::vector<int> ids;
  // Under OMP_PROC_BIND this thread is already tied to one place, but the team may use them all.
  for (int place = 0; place < omp_get_num_places(); ++place) {
    auto const known = ids.size();
    ids.resize(known + omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data() + known);
  }
  if (!ids.empty()) return ids;

  constexpr int most = 16 * CPU_SETSIZE;
  std::vector<cpu_set_t> mask(most / CPU_SETSIZE);
  auto const bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) != 0) return {0};
  for (int id = 0; id < most; ++id) {
    if (CPU_ISSET_S(id, bytes, mask.data())) ids.push_back(id);
  }
  return ids;
}

int core_of(int hardware_thread) {
  auto const siblings =
      fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", hardware_thread);
  return static_cast<int>(read_number(siblings).value_or(hardware_thread));
}

}  // namespace

std::int64_t available_host_memory(fs::path const& root) {
  auto available = std::numeric_limits<std::int64_t>::max();
  if (auto const kib = read_field(root / "proc/meminfo", "MemAvailable:")) available = *kib * 1024;
  for (auto const& folder : cgroup_folders(root, "memory")) {
    available = std::min(available, cgroup_headroom(folder).value_or(available));
  }
  return available;
}

void require_host_memory(std::int64_t bytes) {
  if (bytes < std::int64_t{64} << 20) return;  // not worth reading a dozen files
  if (auto const available = available_host_memory(); bytes > available) {
    throw std::runtime_error(fmt::format("cannot allocate {} of memory: only {} is available",
                                         format_bytes(bytes), format_bytes(available)));
  }
}

double cpu_quota(fs::path const& root) {
  double least = 0;
  for (auto const& folder : cgroup_folders(root, "cpu")) {
    std::int64_t quota = 0;
    std::int64_t period = 0;
    if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
      quota = read_number(folder / "cpu.cfs_quota_us").value_or(0);
      period = read_number(folder / "cpu.cfs_period_us").value_or(0);
    }
    if (quota <= 0 || period <= 0) continue;
    double const cores = static_cast<double>(quota) / static_cast<double>(period);
    if (least == 0 || cores < least) least = cores;
  }
  return least;
}

std::vector<int> usable_cores() {
  std::set<int> cores;
  for (int const id : usable_hardware_threads()) cores.insert(core_of(id));
  return {cores.begin(), cores.end()};
}

HostFacts host_facts() {
  std::set<int> all;
  for (int id = 0; id < sysconf(_SC_NPROCESSORS_ONLN); ++id) all.insert(core_of(id));
  char const* const requested = std::getenv("OMP_NUM_THREADS");
  return {.cores = {usable_cores()},
          .machine_cores = static_cast<int>(all.size()),
          .quota = cpu_quota(),
          .requested_threads = requested != nullptr ? std::max(std::atoi(requested), 0) : 0};
}

HostShare choose_share(HostFacts const& facts) {
  auto const ranks = static_cast<int>(facts.cores.size());
  HostShare share{.local_rank = facts.local_rank, .local_ranks = ranks};
  if (facts.requested_threads > 0) {
    share.threads = facts.requested_threads;
    share.reason = "set by OMP_NUM_THREADS";
    return share;
  }

  std::map<int, int> users;
  for (auto const& cores : facts.cores) {
    for (int const core : cores) ++users[core];
  }
  auto const& mine = facts.cores.at(facts.local_rank);
  double cores = 0;
  int sharers = 1;
  for (int const core : mine) {
    cores += 1.0 / users[core];
    sharers = std::max(sharers, users[core]);
  }
  share.reason = counted(mine.size(), "core");
  if (sharers > 1) share.reason += fmt::format(" shared by {} ranks", sharers);

  if (facts.quota > 0 && facts.quota / ranks < cores) {
    cores = facts.quota / ranks;
    share.reason =
        fmt::format("the cgroup allows {:.3g} cores to {}", facts.quota, counted(ranks, "rank"));
  } else if (static_cast<int>(users.size()) < facts.machine_cores) {
    share.reason += fmt::format("; the job is bound to {} of this host's {}", users.size(),
                                facts.machine_cores);
    if (mine.size() == 1)
      share.reason += ", which mpirun's --bind-to none or srun's --cpus-per-task would lift";
  }
  share.threads = std::max(1, static_cast<int>(cores + 1e-6));
  return share;
}

}  // namespace keel
