// A wheel's bin/keel. It runs on any x86-64 processor, and hands over to the Keel in lib/keel-NAME
// that has the most of this one's instructions.

#include <pwd.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

namespace {

constexpr char const* variable = "KEEL_INSTRUCTIONS";

/// The fastest comes last.
std::vector<std::string> sets_that_run_here() {
  std::vector<std::string> sets;
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2")) {
    return sets;
  }
  sets.emplace_back("avx2");
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512cd") || !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512vl")) {
    return sets;
  }
  sets.emplace_back("avx512");
  if (__builtin_cpu_supports("avx512bf16")) sets.emplace_back("avx512-bf16");
  return sets;
}

std::string chosen_set() {
  auto const sets = sets_that_run_here();
  if (sets.empty()) {
    throw std::runtime_error(
        "Keel's wheel needs a processor with AVX2, FMA and BMI2, which this one lacks. Build Keel "
        "from its source on this machine, with tools/build.");
  }
  char const* const named = std::getenv(variable);
  if (named == nullptr || *named == '\0') return sets.back();
  std::string choices;
  for (auto const& set : sets) {
    if (set == named) return set;
    choices += (choices.empty() ? "" : " or ") + set;
  }
  throw std::invalid_argument(std::string(variable) + " is '" + named +
                              "', but this processor can run only " + choices +
                              ". Name such a set, or unset it.");
}

void prepend(char const* name, std::filesystem::path const& folder) {
  setenv(name, (folder.string() + ":" + std::getenv(name)).c_str(), 1);
}

/// Lets the environment's own programs and MPI be found first, even if nobody has activated it.
void prefer_own(std::filesystem::path const& prefix) {
  setenv("PATH", "/usr/bin:/bin", 0);
  prepend("PATH", prefix / "bin");
  // MPI's wheel would take a cluster's libfabric or PMIx in place of its own.
  if (char const* const path = std::getenv("LD_LIBRARY_PATH"); path != nullptr && *path != '\0') {
    prepend("LD_LIBRARY_PATH", prefix / "lib");
    prepend("LD_LIBRARY_PATH", prefix / "lib/openmpi");
  }
  // Nor does it start without a home.
  if (std::getenv("HOME") != nullptr) return;
  if (auto const* const user = getpwuid(getuid())) setenv("HOME", user->pw_dir, 0);
}

}  // namespace

int main(int /*count*/, char** words) {
  try {
    auto const set = chosen_set();
    auto const prefix = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
    auto const program = prefix / "lib" / ("keel-" + set) / "bin/keel";
    setenv(variable, set.c_str(), 1);  // for the ranks to compare
    prefer_own(prefix);
    execv(program.c_str(), words);
    int const error = errno;
    throw std::system_error(error, std::generic_category(),
                            "this installation is incomplete: " + program.string());
  } catch (std::invalid_argument const& error) {
    std::cerr << error.what() << '\n';
    return 2;
  } catch (std::exception const& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
