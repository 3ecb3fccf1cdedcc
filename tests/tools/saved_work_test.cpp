#include <doctest/doctest.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <thread>

#include "../support/project.hpp"
#include "../support/scenario.hpp"
#include "../support/skip.hpp"
#include "spec/json.hpp"
#include "store/checkpoint.hpp"
#include "store/checkpoint_folder.hpp"
#include "store/claim.hpp"

// The ordinary ways in which a run could be lost.
namespace keel::test {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

Words operator+(Words words, Words const& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

std::int64_t logged_steps(Project const& project) {
  auto const log = project.dir / "run/metrics.jsonl";
  return fs::exists(log) ? occurrences(read_file(log), "\n") : 0;
}

constexpr char const* endless = "train.steps=10000000";

CommandResult run_in(Project const& project, Words const& words) {
  return run_keel(words, project.options());
}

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

constexpr char const* line_model = R"(
inputs: {x: {dtype: float, shape: [batch, 2]}, y: {dtype: float, shape: [batch, 1]}}
nodes: {line: {op: linear, in: x, features: 1}, error: {op: mse, in: [line, y]}}
loss: error
)";

constexpr char const* no_disk = "it cannot mount a private file system here";

std::string last_line(std::string const& text) {
  auto const start = text.rfind('\n', text.size() - 2) + 1;
  return text.substr(start, text.size() - start - 1);
}

}  // namespace

TEST_SUITE("command.saved_work") {
  TEST_CASE("a spec that says nothing saves every 30 minutes") {
    Project const project;
    project.must_train("run");
    auto const spec = Checkpoint(project.dir / "run/checkpoints/step-12").record("spec.json");
    CHECK(spec["output"]["checkpoint_every"] == Value("30m"));
  }

  TEST_CASE("a restart from step 1 says so, and keeps the earlier logs") {
    Project const project;
    project.must_train("run");
    for (std::string const kept : {"metrics.1.jsonl", "metrics.2.jsonl"}) {
      auto const log = read_file(project.dir / "run/metrics.jsonl");
      fs::remove_all(project.dir / "run/checkpoints");
      auto const result = project.must_train("run", {"optimizer.lr=0.1", "train.steps=2"});
      CHECK(contains(result.err, "starts again from step 1"));
      CHECK(read_file(project.dir / "run" / kept) == log);
      CHECK(project.metrics("run").size() == 2);
    }
  }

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

  TEST_CASE("a save comes before its evaluation, which a stop cuts short and a resume makes up") {
    Project const project;
    std::string text;
    while (text.size() < 1500000) text += read_file(project.dir / "text.txt");
    project.dir.write("long.txt", text);
    Words const settings = {"data.valid=long.txt", "train.steps=3"};
    int signal = SIGTERM;
    SUBCASE("SIGTERM") {}
    SUBCASE("SIGKILL") { signal = SIGKILL; }
    RunningCommand job(project.train_command("run", settings), project.options());
    wait_until(job, [&] { return project.checkpoints("run") == "step-3"; });
    kill(job.pid(), signal);
    CHECK(job.wait().status == (signal == SIGTERM ? 0 : 128 + SIGKILL));
    CHECK(project.status("run")["status"].text() != "finished");
    CHECK(project.metrics("run").back()["valid_loss"].is_null());

    auto const shorter = settings + Words{"output.eval_batches=2"};
    project.must_train("run", shorter);
    project.must_train("whole", shorter);
    CHECK(project.metrics("run") == project.metrics("whole"));
    CHECK(project.status("run")["status"].text() == "finished");
    CHECK(contains(project.must_train("run", shorter).out, "already finished"));
  }

  TEST_CASE("a stop request is heeded while the data is tokenized") {
    Project const project;
    auto text = read_file(project.dir / "text.txt");
    while (text.size() < 20000000) text += text;
    project.dir.write("long.txt", text);
    RunningCommand job(
        project.train_command("run", {"data.train=long.txt", "data.tokenizer=bytes"}),
        project.options());
    wait_until(job, [&] { return fs::exists(project.dir / "cache/corpora"); });
    kill(job.pid(), SIGTERM);
    auto const result = job.wait();
    CHECK(result.status == 0);
    CHECK_MESSAGE(contains(result.out, "while preparing the data"), result.out, result.err);
  }

  TEST_CASE("time for which the whole job is suspended is no hang") {
    Project const project;
    RunningCommand job(
        project.train_command("run", {endless, "train.watchdog=3s", "parallel.pipeline.degree=2"}),
        project.options(2));
    wait_until(job, [&] { return logged_steps(project) >= 2; });
    auto const ranks = job.children();
    // The second is stopped while it waits for the first, and woken before it.
    for (auto const rank : ranks) {
      kill(rank, SIGSTOP);
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    std::this_thread::sleep_for(std::chrono::seconds(3));
    for (auto const rank : {ranks.at(1), ranks.at(0)}) {
      kill(rank, SIGCONT);
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    kill(ranks.at(0), SIGTERM);
    auto const result = job.wait();
    CHECK_MESSAGE(result.status == 0, result.err);
  }

  TEST_CASE("a diverging run keeps its last healthy checkpoint, and says how to carry on") {
    Project const project;
    Words settings = {"train.steps=60", "output.checkpoint_every=1", "output.keep_checkpoints=1"};
    std::string too_high = "optimizer.lr=1e30";
    SUBCASE("fp32") {}
    SUBCASE("fp16") {
      settings.emplace_back("train.precision=fp16");
      too_high = "optimizer.lr=1e5";
    }
    project.must_train("run", settings + Words{"train.stop_at=10"});
    CHECK(project.checkpoints("run") == "step-10");
    auto const failed = project.train("run", settings + Words{too_high, "--resume-changed"});
    INFO(failed.err);
    CHECK(failed.status == 1);
    CHECK(project.checkpoints("run").starts_with("step-10 step-"));
    CHECK(project.checkpoints("run").ends_with(".diverged"));
    CHECK(contains(read_file(project.dir / "run/metrics.1.jsonl"), "skipped"));

    auto const advice = "PATH='" + build_dir().string() + "':$PATH;" + last_line(failed.err);
    REQUIRE(RunningCommand({"sh", "-c", advice}, project.options()).wait().status == 0);
    project.must_train("whole", settings);
    CHECK(bit_equal(project.state("run"), project.state("whole")));
  }

  TEST_CASE("data that gives no finite loss does not cost the checkpoint before it") {
    Project const project;
    project.dir.write("line.yaml", line_model);
    project.dir.write("rows.jsonl", R"({"x": [1, 1], "y": [1]})");
    project.dir.write("huge.jsonl", R"({"x": [3e38, 1], "y": [3e38]})");
    Words const settings = {"model={from: line.yaml}", "data={train: rows.jsonl}", "train.steps=50",
                            "output.checkpoint_every=2", "output.keep_checkpoints=1"};
    project.must_train("run", settings + Words{"train.stop_at=5"});
    auto const result =
        project.train("run", settings + Words{"data.train=huge.jsonl", "--resume-changed"});
    CHECK(result.status == 1);
    CHECK(checkpoint_steps(project.dir / "run") == std::set<std::int64_t>{5});
  }

  TEST_CASE("a lone rank that fails in backward saves the step before") {
    Project const project;
    project.dir.write("faulty.yaml", R"(
inputs: {x: {dtype: float, shape: [batch, 3, 2]}, y: {dtype: float, shape: [batch, 3, 1]}}
nodes: {line: {op: linear_that_throws, in: x, features: 1}, error: {op: mse, in: [line, y]}}
loss: error
)");
    auto const result = project.train(
        "run",
        {load_fixture("own_linear"), "model={from: faulty.yaml}", "data={train: {random: 9}}"});
    CHECK(result.status == 1);
    CHECK(contains(result.err, "it gave up"));
    CHECK_MESSAGE(project.checkpoints("run") == "step-2", result.err);
  }

  TEST_CASE("a manifest beyond the limit is refused, and not taken for damage") {
    Project const project;
    project.must_train("run", {"train.stop_at=2", "output.checkpoint_every=1"});
    fs::resize_file(project.dir / "run/checkpoints/step-2/manifest.json", largest_manifest + 1);
    CHECK(contains(project.train("run").err, "the limit for a manifest"));
    CHECK(project.checkpoints("run") == "step-1 step-2");
  }

  TEST_CASE("output.keep_best saves the best evaluation's checkpoint, and never prunes it") {
    Project const project;
    // Text unlike the training text gets worse again once that has been learnt.
    project.dir.write("other.txt", "is squared squared is is 1 1 1 is 2 squared 3 is squared");
    Words const settings = {"data.valid=other.txt",      "train.steps=80",
                            "output.eval_every=3",       "output.checkpoint_every=10",
                            "output.keep_checkpoints=1", "output.keep_best=valid_loss"};
    project.must_train("run", settings + Words{"train.stop_at=61"});
    auto const result = project.must_train("run", settings);
    auto lines = project.metrics("run");
    std::erase_if(lines, [](Value const& line) { return line["valid_loss"].is_null(); });
    auto const best = (*std::ranges::min_element(
        lines, {}, [](Value const& line) { return line["valid_loss"].number(); }))["step"]
                          .integer();
    REQUIRE(best < 60);
    CHECK(checkpoint_steps(project.dir / "run") == std::set<std::int64_t>{best, 80});
    CHECK(last_line(result.out).ends_with("step-" + std::to_string(best)));

    CHECK(contains(project.train("no", {"output.keep_best=loss"}).err, "figures are valid_loss"));
    CHECK(project.train("no", {"output.keep_best=valid_loss", "data.valid=null"}).status == 2);
  }

  TEST_CASE("a loss scale that sinks until gradients vanish ends the run, saved") {
    Project const project;
    project.dir.write("line.yaml", line_model);
    project.dir.write("rows.jsonl", R"({"x": [0.1, 1], "y": [0.2]}
{"x": [0.3, 1], "y": [0.7]}
{"x": [1, 100000], "y": [1]}
)");
    Words const settings = {"model={from: line.yaml}", "data={train: rows.jsonl}", "train.batch=1",
                            "train.steps=500"};
    auto const result = project.train("run", settings + Words{"train.precision=fp16"});
    CHECK(result.status == 1);
    CHECK_MESSAGE(contains(result.err, "the loss scale has sunk"), result.err);
    CHECK(occurrences(read_file(project.dir / "run/metrics.jsonl"), "\"grad_norm\": 0,") <= 1);
    auto const resumed =
        project.must_train("run", settings + Words{"train.precision=bf16", "--resume-changed"});
    CHECK(contains(resumed.err, "resuming from"));
  }

  TEST_CASE("a checkpoint is all that a resume, an evaluation or an export needs") {
    Project const project;
    project.must_train("parent", {"train.stop_at=4"});
    Words settings = {"model={from: parent}", "data.tokenizer=null"};
    std::function<void()> lose_base = [&] { project.must_train("parent"); };
    SUBCASE("the parent run has moved on") {}
    SUBCASE("the parent run has gone") {
      lose_base = [&] { fs::remove_all(project.dir / "parent"); };
    }
    SUBCASE("the Hugging Face folder under a LoRA has gone") {
      REQUIRE(run_in(project, {"export", "parent", "base"}).status == 0);
      settings[0] = "model={from: ./base, lora: {rank: 2}}";
      lose_base = [&] { fs::remove_all(project.dir / "base"); };
    }
    project.must_train("whole", settings);
    project.must_train("run", settings + Words{"train.stop_at=5"});
    lose_base();
    project.must_train("run", settings);
    CHECK(bit_equal(project.state("run"), project.state("whole")));
    auto const scored = run_in(project, Words{"eval", "spec.yaml", "output.dir=run"} + settings);
    REQUIRE_MESSAGE(scored.status == 0, scored.err);
    CHECK(parse_json(scored.out, "out")["valid_loss"] ==
          project.metrics("run").back()["valid_loss"]);

    project.must_train("stranger", {"train.seed=9", "train.steps=1"});
    auto const other = project.train("run", settings + Words{"model.from=stranger"});
    CHECK_MESSAGE(contains(other.err, "another experiment"), other.err);

    fs::copy(project.dir / "run/checkpoints/step-12", project.dir / "copy");
    fs::remove_all(project.dir / "run");
    CHECK(run_in(project, {"export", "copy", "exported"}).status == 0);
  }

  TEST_CASE("train.epochs counts the examples seen, also after the batch changes") {
    Project const project;
    Words const epoch = {"train.steps=null", "train.epochs=1", "data.train={random: 100}",
                         "data.valid=null", "data.tokenizer=bytes"};
    project.must_train("run", epoch + Words{"train.batch=2", "train.stop_at=20"});
    project.must_train("run",
                       epoch + Words{"train.batch=8", "train.stop_at=22", "--resume-changed"});
    project.must_train("run", epoch + Words{"train.batch=8"});
    CHECK(project.status("run")["step"].integer() == 20 + 8);
    CHECK(project.metrics("run").back()["lr"].number() == 1e-3);
  }

  TEST_CASE("a job whose folder is renamed or replaced saves elsewhere, and leaves it alone") {
    Project const project;
    int ranks = 0;
    bool removed = false;
    SUBCASE("renamed") {}
    SUBCASE("removed, under two ranks") {
      removed = true;
      ranks = 2;
    }
    RunningCommand job(project.train_command("run", {endless}), project.options(ranks));
    wait_until(job, [&] { return logged_steps(project) >= 2; });
    auto const processes = ranks == 0 ? std::vector{job.pid()} : job.children();
    for (auto const process : processes) kill(process, SIGSTOP);
    fs::rename(project.dir / "run", project.dir / "renamed");
    if (removed) fs::remove_all(project.dir / "renamed");
    project.must_train("run", {"optimizer.lr=0.5"});
    auto const others = project.snapshot("run");
    for (auto const process : processes) kill(process, SIGCONT);

    auto const result = job.wait();
    CHECK(result.status == 1);
    std::string const refuge = removed ? "run.rescued-1" : "renamed";
    CHECK_MESSAGE(contains(result.err, refuge), result.err);
    CHECK(project.snapshot("run") == others);
    auto const step = project.status(refuge)["step"].integer();
    Words const one_more = {endless, "train.stop_at=" + std::to_string(step + 1)};
    CHECK(contains(project.must_train(refuge, one_more).err, "resuming from"));
  }

  TEST_CASE("a token file that is overwritten ends the job, saved, before it is used") {
    Project const project;
    project.dir.write("other.txt", read_file(project.dir / "text.txt") + "more");
    for (std::string const name : {"text", "other"}) {
      REQUIRE(run_in(project, {"tokenize", "bytes", name + ".txt", "-o", name + ".npy"}).status ==
              0);
    }
    auto const original = read_file(project.dir / "text.npy");
    Words settings = {endless, "data.train=text.npy", "data.tokenizer=bytes"};
    RunningCommand job(project.train_command("run", settings), project.options(2));
    wait_until(job, [&] { return logged_steps(project) >= 2; });
    std::fstream(project.dir / "text.npy") << read_file(project.dir / "other.npy");
    auto const result = job.wait();
    CHECK(result.status == 2);
    CHECK_MESSAGE(contains(result.err, "text.npy: has changed"), result.err);
    auto const steps = logged_steps(project);
    CHECK(project.checkpoints("run") == "step-" + std::to_string(steps));

    project.dir.write("text.npy", original);
    settings.push_back("train.stop_at=" + std::to_string(steps + 1));
    project.must_train("run", settings, 2);
    project.must_train("whole", settings, 2);
    CHECK(bit_equal(project.state("run"), project.state("whole")));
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

  TEST_CASE("a run under a path that is not UTF-8 is resumed and exported") {
    Project const project;
    project.must_train(
        "donn\xe9"
        "es",
        {"train.stop_at=2"});
    project.must_train(
        "donn\xe9"
        "es");
    auto const result = run_in(project, {"export",
                                         "donn\xe9"
                                         "es",
                                         "mod\xe8le"});
    CHECK_MESSAGE(result.status == 0, result.err);
  }

  TEST_CASE("an export clears away what a killed one left, but not a running one's") {
    Project const project;
    project.must_train("run");
    auto const beside = project.dir.write("out.partial-0123abcd/model.safetensors", "half");
    auto const inside = project.dir.write("out/.partial-0123abcd/.exporting", "");
    auto const notes = project.dir.write("out.partial-notes", "mine");
    auto const running = project.dir.write("out.partial-4567abcd/.exporting", "");
    Claim const claim(running, Claim::Kind::to_read);
    CHECK(run_in(project, {"export", "run", "out"}).status == 0);
    CHECK(!fs::exists(beside.parent_path()));
    CHECK(!fs::exists(inside.parent_path()));
    CHECK(fs::exists(running));
    CHECK(fs::exists(notes));
  }

  TEST_CASE("a checkpoint that is being read is not pruned") {
    Project const project;
    Words const often = {endless, "output.checkpoint_every=1", "output.keep_checkpoints=1"};
    project.must_train("run", often + Words{"train.stop_at=1"});
    std::optional<Checkpoint> reader(std::in_place, project.dir / "run/checkpoints/step-1", true);
    RunningCommand job(project.train_command("run", often), project.options());
    wait_until(job, [&] { return logged_steps(project) >= 6; });
    CHECK_NOTHROW(reader->verify());
    reader.reset();
    wait_until(job, [&] { return !fs::exists(project.dir / "run/checkpoints/step-1"); });
    for (int round = 0; round < 5; ++round) {
      auto const result = run_in(project, {"export", "run", "out-" + std::to_string(round)});
      CHECK_MESSAGE(result.status == 0, result.err);
    }
  }

  TEST_CASE("an export refuses weights that are not finite in its dtype") {
    Project const project;
    project.must_train("run", {"optimizer.lr=1e7", "train.steps=1"});
    auto const result = run_in(project, {"export", "run", "out", "--dtype", "fp16"});
    CHECK(result.status == 2);
    CHECK_MESSAGE(contains(result.err, "not finite in fp16"), result.err);
    CHECK(!fs::exists(project.dir / "out"));
    CHECK(run_in(project, {"export", "run", "out"}).status == 0);
  }

  TEST_CASE("80,000 parameters of a model are refused, in a spec or in a model file") {
    Project const project;
    std::string keys;
    for (int i = 0; i < 80000; ++i) keys += "k" + std::to_string(i) + ": 1,\n";
    project.dir.write("many.yaml", "with: {" + keys + "}\ninputs: {}\nnodes: {}\nloss: none\n");
    auto const declared = project.train("run", {"model={from: many.yaml}"});
    CHECK_MESSAGE(contains(declared.err, "80000 keys; the limit is 4096"), declared.err);
    project.dir.write("spec.yaml", "model: {from: llama, with: {" + keys + "}}\n");
    auto const given = project.train("run");
    CHECK_MESSAGE(contains(given.err, "80000 keys; the limit is 4096"), given.err);
  }

  TEST_CASE("frozen weights take their room once in a run folder") {
    Project const project;
    Words const lora = {"model.lora.rank=1", "model.with.hidden=64", "output.checkpoint_every=4"};
    project.must_train("run", lora + Words{"train.stop_at=8"});
    project.must_train("run", lora);
    auto const frozen = project.dir / "run/checkpoints/step-12/frozen-00000.safetensors";
    REQUIRE(fs::exists(frozen));
    CHECK(fs::hard_link_count(frozen) == 3);
    CHECK(fs::file_size(frozen.parent_path() / "rank-00000.safetensors") <
          fs::file_size(frozen) / 5);

    project.must_train("run", lora + Words{"train.steps=13", "parallel.data.zero=3"}, 2);
    project.must_train("run", lora + Words{"train.steps=14"});
    CHECK(project.checkpoints("run") == "step-12 step-13 step-14");
  }

  TEST_CASE("saving in the background is planned, and changes no checkpoint") {
    Project const project;
    Words const settings = {"output.checkpoint_every=1", "output.keep_checkpoints=12",
                            "parallel.data.zero=1", "optimizer.offload=disk"};
    Words const background = {"output.background_save=true"};
    project.must_train("plain", settings, 2);
    project.must_train("beside", settings + background, 2);
    for (int step = 1; step <= 12; ++step) {
      auto const folder = "/checkpoints/step-" + std::to_string(step);
      CHECK(bit_equal(project.state("beside" + folder), project.state("plain" + folder)));
    }

    auto const host_bytes = [&](Words const& more) {
      auto const plan = run_in(project, Words{"plan", "spec.yaml", "--json"} + more);
      return parse_json(plan.out, "plan")["ranks"].items().at(0)["host_bytes"].integer();
    };
    std::int64_t state = 0;
    for (auto const& tensor : project.state("plain")) state += 4 * std::ssize(tensor.second);
    auto const snapshot = host_bytes(background) - host_bytes({});
    CHECK(snapshot >= state);
    CHECK(snapshot < state * 3 / 2);  // small tensors are padded
  }
}

}  // namespace keel::test
