#include <doctest/doctest.h>
#include <unistd.h>

#include <optional>

#include "../support/project.hpp"
#include "../support/skip.hpp"

// Disks that are full or mounted, and files that a user may not touch.
namespace keel::test {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

/// Root reads anything, unless it gives that up.
CommandResult bound_by_permissions(Project const& project, Words const& command) {
  Words const as_a_user = {"setpriv", "--bounding-set=-dac_override,-dac_read_search"};
  return RunningCommand((geteuid() == 0 ? as_a_user : Words()) + command, project.options()).wait();
}

/// Runs a script with a disk of that size at ./disk, which nothing else sees, and `keel` as $0.
std::optional<CommandResult> with_disk(Project const& project, std::string const& size,
                                       std::string const& script) {
  fs::create_directory(project.dir / "disk");
  Words const shell = {"unshare", "--mount", "--map-root-user", "sh", "-c"};
  auto const mount = "mount -t tmpfs -o size=" + size + " none disk";
  auto const run = [&](std::string const& text) {
    return RunningCommand(shell + Words{text} + keel_command({}), project.options()).wait();
  };
  if (run(mount).status != 0) return std::nullopt;
  return run(mount + "\n" + script);
}

constexpr char const* no_disk = "it cannot mount a private file system here";

}  // namespace

TEST_SUITE("command.file_system") {
  TEST_CASE("a folder that takes no checkpoint is refused before step 1") {
    Project const project;
    fs::create_directories(project.dir / "run/checkpoints");
    fs::permissions(project.dir / "run/checkpoints", fs::perms(0555));
    auto const result = bound_by_permissions(project, project.train_command("run", {}));
    CHECK(result.status == 2);
    CHECK_MESSAGE(contains(result.err, "cannot write a checkpoint"), result.err);
    CHECK(project.metrics("run").empty());
  }

  TEST_CASE("a disk without room for the checkpoints is refused before step 1") {
    Project const project;
    auto const result = with_disk(project, "280k", R"(
      "$0" train spec.yaml output.dir=disk/many output.checkpoint_every=1; echo "many: $?"
      "$0" train spec.yaml output.dir=disk/wide model.with.hidden=64; echo "wide: $?"
      ls disk/*/metrics.jsonl
      "$0" train spec.yaml output.dir=disk/one; echo "one: $?")");
    if (!result) return skip(no_disk);
    INFO(result->out, result->err);
    CHECK(result->out.starts_with("many: 2\nwide: 2\nfinished"));
    CHECK(contains(result->out, "one: 0"));
    CHECK(contains(result->err, "no room for 4 more checkpoints"));
    CHECK(contains(result->err, "no room for a checkpoint"));
  }

  TEST_CASE("a disk that is full for a while costs neither the job nor a line of its log") {
    Project const project;
    auto const result = with_disk(project, "16m", R"(
      "$0" train spec.yaml output.dir=disk/run train.steps=10000000 train.time_limit=100s 2>err &
      until [ -s disk/run/metrics.jsonl ] || ! kill -0 $!; do sleep 0.01; done
      cat /dev/zero >disk/filler
      until grep -q 'failed to write the log' err || ! kill -0 $!; do sleep 0.01; done
      rm disk/filler; kill $!; wait $!; echo "status $?"; cp -r disk/run run)");
    if (!result) return skip(no_disk);
    CHECK_MESSAGE(contains(result->out, "status 0"), read_file(project.dir / "err"));
    CHECK(occurrences(read_file(project.dir / "err"), "failed to write the log") == 1);
    auto const steps = project.status("run")["step"].integer();
    CHECK(std::ssize(project.metrics("run")) == steps);
    CHECK(project.checkpoints("run") == "step-" + std::to_string(steps));
  }

  TEST_CASE("a checkpoint that cannot be read for want of permission is not damaged") {
    Project const project;
    project.must_train("run", {"train.stop_at=4", "output.checkpoint_every=2"});
    for (std::string const part : {"", "/manifest.json", "/rank-00000.safetensors"}) {
      auto const path = project.dir / ("run/checkpoints/step-4" + part);
      fs::permissions(path, fs::perms::none);
      auto const result = bound_by_permissions(project, project.train_command("run", {}));
      fs::permissions(path, fs::perms::owner_all);
      CHECK(result.status == 2);
      CHECK_MESSAGE(contains(result.err, "Permission denied"), result.err);
      CHECK(!contains(result.err, "damaged"));
      CHECK(project.checkpoints("run") == "step-2 step-4");
    }
  }

  TEST_CASE("a glob that meets a dangling link or an unreadable folder is refused by name") {
    Project const project;
    project.dir.write("corpus/a/1.txt", read_file(project.dir / "text.txt"));
    project.dir.write("corpus/b/2.txt", "more");
    auto const refusal = [&](std::string const& pattern) {
      auto const result =
          bound_by_permissions(project, project.train_command("run", {"data.train=" + pattern}));
      CHECK(result.status == 2);
      return result.err;
    };
    fs::permissions(project.dir / "corpus/b", fs::perms::none);
    CHECK(contains(refusal("corpus/**/*.txt"), "corpus/b"));
    CHECK(contains(refusal("corpus/*/?.txt"), "corpus/b"));
    fs::permissions(project.dir / "corpus/b", fs::perms::owner_all);
    fs::create_symlink("unmounted", project.dir / "corpus/a/3.txt");
    CHECK(contains(refusal("corpus/a/*.txt"), "3.txt: is a link to unmounted"));
    fs::create_symlink("unmounted", project.dir / "corpus/c");
    CHECK(contains(refusal("corpus/*/1.txt"), "corpus/c: is a link"));
  }

  TEST_CASE("an export goes into an empty mount point") {
    Project const project;
    project.must_train("run");
    auto const result =
        with_disk(project, "1m", R"("$0" export run disk >/dev/null && ls -A disk)");
    if (!result) return skip(no_disk);
    CHECK_MESSAGE(result->out.starts_with("config.json\n"), result->out, result->err);
    CHECK(contains(result->out, "model.safetensors\n"));
    CHECK(!contains(result->out, "partial"));
  }
}

}  // namespace keel::test
