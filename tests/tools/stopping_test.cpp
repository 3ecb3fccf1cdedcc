#include <doctest/doctest.h>

#include <csignal>

#include "../support/project.hpp"

// --ranks, signals and `keel stop`.
namespace keel::test {
namespace {

using Words = std::vector<std::string>;

constexpr char const* endless = "train.steps=10000000";

/// The job has ended on request, with all its logged steps saved.
void check_saved(Project const& project, CommandResult const& result, std::string const& reason) {
  CHECK_MESSAGE(result.status == 0, result.err);
  CHECK(project.status("run")["reason"].text() == reason);
  CHECK(project.checkpoints("run") == "step-" + std::to_string(project.logged_steps()));
}

/// Options under which flock fails, as on some network file systems.
CommandOptions without_locks(Project const& project) {
  auto options = project.options();
  options.environment.push_back("LD_PRELOAD=" + (build_dir() / "tests/libno_locks.so").string());
  options.environment.emplace_back("ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0");
  return options;
}

}  // namespace

TEST_SUITE("command.stopping") {
  TEST_CASE("--ranks gives what mpirun gives, and passes a refusal on") {
    Project const project;
    CHECK(contains(project.must_train("own", {"--ranks", "2"}).out, "finished at step 12"));
    project.must_train("launched", {"--ranks", "2"}, 2);
    CHECK(bit_equal(project.state("own"), project.state("launched")));
    CHECK(contains(project.run({"check", "spec.yaml", "--ranks", "2"}).out, "passed:"));

    auto const refused = project.train("no", {"--ranks", "2", "train.bacth=1"});
    CHECK(refused.status == 2);
    CHECK_MESSAGE(occurrences(refused.err, "\n") == 1, refused.err);
    CHECK(project.train("no", {"--ranks", "3"}, 2).status == 2);
    CHECK(project.train("no", {"--ranks", "0"}).status == 2);
  }

  TEST_CASE("Ctrl-C, SIGTERM and SIGHUP to a job's whole process group save") {
    for (auto const* ranks : {"1", "2"}) {
      for (auto const& [signal, name] :
           {std::pair{SIGINT, "SIGINT"}, {SIGTERM, "SIGTERM"}, {SIGHUP, "SIGHUP"}}) {
        Project const project;
        RunningCommand job(
            Words{"setsid"} + project.train_command("run", {endless, "--ranks", ranks}),
            project.options());
        wait_until(job, [&] { return project.logged_steps() >= 2; });
        killpg(job.pid(), signal);
        check_saved(project, job.wait(), name);
      }
    }
  }

  TEST_CASE("under nohup a closed terminal ends nothing, and keel stop then saves") {
    for (auto const* ranks : {"1", "2"}) {
      Project const project;
      RunningCommand job(Words{"nohup"} + project.train_command("run", {endless, "--ranks", ranks}),
                         project.options());
      wait_until(job, [&] { return project.logged_steps() >= 2; });
      kill(job.pid(), SIGHUP);
      auto const steps = project.logged_steps();
      wait_until(job, [&] { return project.logged_steps() > steps + 3; });
      auto const stopped = project.run({"stop", "run"});
      CHECK(stopped.out == "stopped at step " + std::to_string(project.logged_steps()) + "\n");
      check_saved(project, job.wait(), "keel stop");
    }
  }

  TEST_CASE("ranks die with the command that started them, so the next job need not wait") {
    Project const project;
    RunningCommand job(project.train_command("run", {endless, "--ranks", "2"}), project.options());
    wait_until(job, [&] { return project.logged_steps() >= 2; });
    kill(job.pid(), SIGKILL);
    job.wait();
    auto const next = project.train("run");
    CHECK_MESSAGE(contains(next.err, "starts again from step 1"), next.err);
  }

  TEST_CASE("keel stop with no job there stops no later one") {
    Project const project;
    CHECK(project.run({"stop", "run"}).status == 2);
    project.must_train("run", {"train.stop_at=2"});
    CHECK(contains(project.run({"stop", "run"}).out, "no job is running"));
    project.dir.write("run/.stop", "");
    CHECK(contains(project.must_train("run").out, "finished at step 12"));
  }

  TEST_CASE("without locks a second job is still refused, and a dead one is not in the way") {
    Project const project;
    auto const command = project.train_command("run", {endless, "output.checkpoint_every=50"});
    RunningCommand first(command, without_locks(project));
    wait_until(first, [&] { return project.logged_steps() > 50; });
    auto const second = RunningCommand(command, without_locks(project)).wait();
    CHECK(second.status == 2);
    CHECK_MESSAGE(contains(second.err, "another job is running"), second.err);

    kill(first.pid(), SIGKILL);
    first.wait();
    auto const steps = project.logged_steps();
    RunningCommand third(command, without_locks(project));
    wait_until(third, [&] { return project.logged_steps() > steps; });
    CHECK(run_keel({"stop", "run"}, without_locks(project)).status == 0);
    CHECK(third.wait().status == 0);
  }
}

}  // namespace keel::test
