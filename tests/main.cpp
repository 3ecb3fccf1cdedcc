#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <iostream>
#include <set>
#include <sstream>
#include <utility>

#include "comm/process.hpp"
#include "support/skip.hpp"

namespace {

/// Names by file and line, so that a case that fails on several ranks counts once.
struct Outcomes {
  std::string ran;
  std::string failed;
  std::string skipped;      // each with a tab and the reason
  std::string skip_reason;  // of the running case, if it has given up
};

Outcomes outcomes;

/// Called only if tests are to run, so that listing them needs no GPU.
std::function<void()> start_runtime;

/// Doctest's console output, but a rank speaks only of failures, and says which rank it is.
class RankReporter : public doctest::ConsoleReporter {
 public:
  explicit RankReporter(doctest::ContextOptions const& options)
      : ConsoleReporter(options, text()) {}

  void report_query(doctest::QueryData const& query) override {
    ConsoleReporter::report_query(query);
    if (world_.rank() == 0) std::cout << text().str();
  }
  void test_run_start() override { start_runtime(); }
  void test_run_end(doctest::TestRunStats const& /*stats*/) override {}

  void test_case_end(doctest::CurrentTestCaseStats const& stats) override {
    ConsoleReporter::test_case_end(stats);
    auto const name = fmt::format("{}:{}: {}\n", tc->m_file.c_str(), tc->m_line, tc->m_name);
    auto reason = std::exchange(outcomes.skip_reason, {});
    // As when a case is meant for another number of ranks.
    if (reason.empty() && stats.numAssertsCurrentTest == 0) reason = "it asserted nothing";
    if (reason.empty() || !stats.testCaseSuccess) {
      outcomes.ran += name;
    } else {
      outcomes.skipped += fmt::format("{}\t{}\n", name.substr(0, name.size() - 1), reason);
    }
    if (!stats.testCaseSuccess) outcomes.failed += name;
    flush(!stats.testCaseSuccess);
  }

  // Failures go out at once, since the other ranks may now wait for this one until the watchdog
  // barks.
  void log_assert(doctest::AssertData const& data) override {
    ConsoleReporter::log_assert(data);
    if (data.m_failed) flush(true);
  }
  void test_case_exception(doctest::TestCaseException const& exception) override {
    ConsoleReporter::test_case_exception(exception);
    flush(true);
  }
  void log_message(doctest::MessageData const& message) override {
    ConsoleReporter::log_message(message);
    flush((message.m_severity & doctest::assertType::is_warn) == 0);
  }

 private:
  static std::ostringstream& text() {
    static std::ostringstream stream;
    return stream;
  }

  void flush(bool failure) {
    std::string const pending = text().str();
    text().str("");
    if (pending.empty() || (!failure && world_.rank() != 0)) return;
    auto const source =
        failure && world_.size() > 1 ? fmt::format("[rank {}]\n", world_.rank()) : "";
    std::cout << source + pending << std::flush;
  }

  keel::World world_ = keel::World::all();
};

std::set<std::string> lines_of_all_ranks(keel::World const& world, std::string const& mine) {
  std::set<std::string> lines;
  for (auto const& text : world.all_gather(mine)) {
    std::istringstream stream(text);
    for (std::string line; std::getline(stream, line);) lines.insert(line);
  }
  return lines;
}

int run_tests(keel::Process& process, int argc, char** argv) {
  doctest::Context context;
  context.setOption("reporters", "ranks");
  context.setOption("no-colors", true);  // mpirun always looks like a terminal
  context.applyCommandLine(argc, argv);
  start_runtime = [&] { process.runtime(); };
  int const status = context.run();
  if (context.shouldExit()) return status;

  auto const world = process.world();
  auto const ran = lines_of_all_ranks(world, outcomes.ran);
  auto const failed = lines_of_all_ranks(world, outcomes.failed);
  auto skipped = lines_of_all_ranks(world, outcomes.skipped);
  std::erase_if(skipped,
                [&](auto const& line) { return ran.contains(line.substr(0, line.find('\t'))); });
  if (world.rank() == 0) {
    // For those who add up several runs.
    bool const lists_all = std::count(argv, argv + argc, std::string_view("--list-passed")) > 0;
    for (auto const& name : ran) {
      if (lists_all && !failed.contains(name)) fmt::print("PASSED {}\n", name);
    }
    for (auto const& name : skipped) fmt::print("SKIPPED {}\n", name);
    for (auto const& name : failed) fmt::print("FAILED {}\n", name);
    fmt::print("{} passed, {} failed, {} skipped\n", ran.size() - failed.size(), failed.size(),
               skipped.size());
    std::fflush(stdout);
  }
  return failed.empty() ? status : 1;
}

}  // namespace

void keel::test::skip(std::string const& reason) { outcomes.skip_reason = reason; }

REGISTER_REPORTER("ranks", 0, RankReporter);

int main(int argc, char** argv) {
  keel::Process process;
  process.world().set_watchdog(300);
  try {
    return run_tests(process, argc, argv);
  } catch (std::exception const& error) {
    process.fail(error.what(), 1);
  }
}
