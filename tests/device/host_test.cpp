#include "device/host.hpp"

#include <doctest/doctest.h>

#include "../support/temp_dir.hpp"

namespace keel {

TEST_SUITE("device") {
  TEST_CASE("threads follow the affinity mask and the ranks that share it") {
    std::vector<int> const eight = {0, 1, 2, 3, 4, 5, 6, 7};
    CHECK(choose_share({{eight}, 0, 8}).threads == 8);
    CHECK(choose_share({{eight, eight, eight}, 1, 8}).threads == 2);
    CHECK(choose_share({{eight, eight}, 1, 8}).reason == "8 cores shared by 2 ranks");
    CHECK(choose_share({{{0, 1, 2}, {3, 4, 5, 6, 7}}, 1, 8}).threads == 5);
    CHECK(choose_share({{{0}, {0}, {0}}, 2, 1}).threads == 1);
    CHECK(choose_share({{{0}}, 0, 8}).reason.find("--bind-to none") != std::string::npos);
    CHECK(choose_share({.cores = {eight, eight}, .machine_cores = 8, .quota = 4.5}).threads == 2);
    CHECK(choose_share({.cores = {eight}, .machine_cores = 8, .requested_threads = 3}).threads ==
          3);
  }

  TEST_CASE("available memory and cores are the least that any cgroup leaves") {
    test::TempDir const root;
    root.write("proc/meminfo", "MemTotal:  9000 kB\nMemAvailable:    8000 kB\n");
    CHECK(available_host_memory(root.path()) == 8000 * 1024);
    CHECK(cpu_quota(root.path()) == 0);

    SUBCASE("version 2, limited by an ancestor") {
      root.write("proc/self/cgroup", "0::/job/step\n");
      root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
      root.write("sys/fs/cgroup/job/step/cpu.max", "max 100000\n");
      root.write("sys/fs/cgroup/job/memory.max", "5000\n");
      root.write("sys/fs/cgroup/job/memory.current", "3000\n");
      root.write("sys/fs/cgroup/job/memory.stat", "anon 1\ninactive_file 700\nactive_file 300\n");
      root.write("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
    }
    SUBCASE("version 1, in a container that sees only its own folder") {
      root.write("proc/self/cgroup", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/\n");
      root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
      root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n");
      root.write("sys/fs/cgroup/memory/memory.stat", "inactive_file 5\ntotal_inactive_file 1000\n");
      root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "250000\n");
      root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    }
    CHECK(available_host_memory(root.path()) == 3000);
    CHECK(cpu_quota(root.path()) == 2.5);
  }
}

}  // namespace keel
