#include <doctest/doctest.h>

#include <csignal>
#include <cstdlib>
#include <random>
#include <thread>

#include "../support/project.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel::test {
namespace {

namespace fs = std::filesystem;

constexpr char const* endless = "train.steps=10000000";

std::int64_t logged_steps(Project const& project) {
  auto const log = project.dir / "run/metrics.jsonl";
  return fs::exists(log) ? occurrences(read_file(log), "\n") : 0;
}

std::string stop_at(std::int64_t step) { return "train.stop_at=" + std::to_string(step); }

/// The process of one rank, by the environment that mpirun gave it.
pid_t process_of(RunningCommand const& job, int rank) {
  auto const setting = "OMPI_COMM_WORLD_RANK=" + std::to_string(rank) + '\0';
  for (auto const child : job.children()) {
    if (contains(read_file(fs::path("/proc") / std::to_string(child) / "environ"), setting)) {
      return child;
    }
  }
  throw std::runtime_error("the job has no such rank");
}

void kill_and_compare(bool in_background) {
  auto const* const wanted = std::getenv("KEEL_TEST_KILLS");
  int const kills = wanted != nullptr ? std::atoi(wanted) : 5;
  Project const project;
  std::vector<std::string> settings = {endless, "parallel.data.zero=1", "output.eval_every=3"};
  auto command = project.train_command("run", settings);
  command.emplace_back("output.checkpoint_every=2");
  if (in_background) command.emplace_back("output.background_save=true");
  auto options = project.options(2);
  options.environment.emplace_back("OMPI_MCA_odls_base_sigkill_timeout=0");
  auto const is_saving = [&] { return contains(project.checkpoints("run"), ".partial"); };

  std::mt19937 random(7);
  int inside_a_save = 0;
  for (int round = 0; round < kills; ++round) {
    auto const until = logged_steps(project) + 1 + static_cast<std::int64_t>(random() % 4);
    RunningCommand job(command, options);
    wait_until(job, [&] { return logged_steps(project) >= until; });
    auto const victim = process_of(job, static_cast<int>(random() % 2));
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 3000));
    // The victim is frozen while we look, so that the save cannot end before the kill.
    wait_until(job, [&] {
      if (round % 3 == 2) return true;
      if (!is_saving()) return false;
      kill(victim, SIGSTOP);
      if (is_saving()) return true;
      kill(victim, SIGCONT);
      return false;
    });
    kill(victim, SIGKILL);
    REQUIRE(job.wait().status != 0);
    inside_a_save += is_saving() ? 1 : 0;
  }
  CHECK(inside_a_save >= kills / 5);

  settings.push_back(stop_at(logged_steps(project) + 3));
  CHECK(!contains(project.must_train("run", settings, 2).err, "damaged"));
  CHECK(!is_saving());
  project.must_train("whole", settings, 2);
  CHECK(bit_equal(project.state("run"), project.state("whole")));
  CHECK(project.metrics("run") == project.metrics("whole"));
}

}  // namespace

TEST_SUITE("command.failure") {
  TEST_CASE("a signal saves at the end of the step and exits cleanly") {
    Project const project;
    int ranks = 2;
    int signal = SIGTERM;
    bool to_one_rank = true;
    SUBCASE("SIGTERM to one rank") {}
    SUBCASE("SIGUSR1 to mpirun") {
      signal = SIGUSR1;
      to_one_rank = false;
    }
    SUBCASE("Ctrl-C without a launcher") {
      ranks = 0;
      signal = SIGINT;
      to_one_rank = false;
    }
    RunningCommand job(project.train_command("run", {endless}), project.options(ranks));
    wait_until(job, [&] { return logged_steps(project) >= 2; });
    CHECK(project.status("run")["status"].text() == "running");
    kill(to_one_rank ? process_of(job, 1) : job.pid(), signal);

    auto const result = job.wait();
    CHECK_MESSAGE(result.status == 0, result.err);
    CHECK(occurrences(result.out, "stopped at step") == 1);
    CHECK(project.status("run")["status"].text() == "stopped");
    CHECK(project.status("run")["step"].integer() == logged_steps(project));
    CHECK(project.checkpoints("run") == "step-" + std::to_string(logged_steps(project)));
  }

  TEST_CASE("a second job is refused, and a killed one leaves no lock") {
    Project const project;
    RunningCommand first(project.train_command("run", {endless}), project.options());
    wait_until(first, [&] { return logged_steps(project) >= 1; });
    auto const second = project.train("run", {endless, stop_at(1)});
    CHECK(second.status == 2);
    CHECK(contains(second.err, "another job"));

    kill(first.pid(), SIGKILL);
    first.wait();
    project.must_train("run", {endless, stop_at(1)});
    CHECK(logged_steps(project) == 1);
  }

  TEST_CASE("killed at any moment, a run ends with the same bits") { kill_and_compare(false); }

  TEST_CASE("killed at any moment of a save in the background, a run ends with the same bits") {
    kill_and_compare(true);
  }

  TEST_CASE("a disk that takes no more harms no checkpoint") {
    Project const project;
    project.must_train("whole");
    project.must_train("run", {stop_at(4)});
    // Room for the metrics, but not for a shard.
    std::vector<std::string> limited = {"sh", "-c", "ulimit -f 40 && exec \"$@\"", "sh"};
    for (auto const& word : project.train_command("run", {"output.keep_checkpoints=1"})) {
      limited.push_back(word);
    }
    auto const result = RunningCommand(limited, project.options()).wait();
    CHECK(result.status == 1);
    CHECK(contains(result.err, "the checkpoint of step 12 was not saved"));
    CHECK(contains(result.err, "rank-00000.safetensors"));
    CHECK(project.checkpoints("run") == "step-4");

    project.must_train("run");
    CHECK(bit_equal(project.state("run"), project.state("whole")));
    CHECK(project.metrics("run") == project.metrics("whole"));
  }

  TEST_CASE("a plugin that throws on one rank ends the job with one message") {
    Project const project;
    auto const plugin = build_dir() / "tests/libthrowing_optimizer.so";
    auto const result =
        project.train("run", {"plugins=[" + plugin.string() + "]", "optimizer.name=throwing"}, 2);
    CHECK(result.status == 1);
    CHECK(occurrences(result.err, "the plugin gave up") == 1);
    CHECK(contains(result.err, "rank 1: "));
  }

  TEST_CASE("the watchdog reports what a stopped rank keeps the others waiting for") {
    Project const project;
    RunningCommand job(project.train_command("run", {endless, "train.watchdog=3s"}),
                       project.options(2));
    wait_until(job, [&] { return logged_steps(project) >= 2; });
    kill(process_of(job, 1), SIGSTOP);
    auto const result = job.wait();
    CHECK(result.status != 0);
    CHECK_MESSAGE(occurrences(result.err, "train.watchdog") == 1, result.err);
    CHECK(contains(result.err, "rank 0: "));
  }

  TEST_CASE("ranks that start with different specs or plugins are refused") {
    Project const project;
    std::string setting = "train.seed=4";
    std::string named = "train.seed: 3 on rank 0, 4 on rank 1";
    SUBCASE("a spec") {}
    SUBCASE("a plugin") {
      setting = "plugins=[" + (build_dir() / "tests/libwitness.so").string() + "]";
      named = "libwitness.so";
    }
    auto command = project.train_command("run", {":", "-n", "1"});
    for (auto const& word : project.train_command("run", {setting})) command.push_back(word);
    auto const result = RunningCommand(command, project.options(1)).wait();
    CHECK(result.status == 2);
    CHECK_MESSAGE(occurrences(result.err, named) == 1, result.err);
    CHECK(!fs::exists(project.dir / "run"));
  }
}

}  // namespace keel::test
