#include <doctest/doctest.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <thread>

#include "../support/project.hpp"
#include "../support/scenario.hpp"
#include "spec/json.hpp"
#include "store/checkpoint.hpp"
#include "store/checkpoint_folder.hpp"
#include "store/claim.hpp"

// The ordinary ways in which a run could be lost.
namespace keel::test {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr char const* endless = "train.steps=10000000";

}  // namespace

TEST_SUITE("command.saved_work") {
  TEST_CASE("a spec that says nothing saves as it goes, so a kill loses little") {
    Project const project;
    Words const settings = {endless, "output.checkpoint_every=null"};
    RunningCommand job(project.train_command("run", settings), project.options());
    wait_until(job, [&] { return !checkpoint_steps(project.dir / "run").empty(); });
    kill(job.pid(), SIGKILL);
    job.wait();
    auto const step = *checkpoint_steps(project.dir / "run").rbegin();
    auto const spec = Checkpoint(checkpoint_folder(project.dir / "run", step)).record("spec.json");
    CHECK(spec["output"]["checkpoint_every"] == Value("2%"));
    auto const resumed =
        project.must_train("run", settings + Words{"train.stop_at=" + std::to_string(step + 1)});
    CHECK(contains(resumed.err, "resuming from"));
    CHECK(project.train("no", {"output.checkpoint_every=100%"}).status == 2);
  }

  TEST_CASE("a command that has nothing to do deletes nothing") {
    Project const project;
    project.must_train("run", {"output.checkpoint_every=2", "output.keep_checkpoints=100"});
    project.dir.write("run/checkpoints/.partial-step-13-0123abcd/rank-00000.safetensors", "half");
    auto const before = project.snapshot("run");
    CHECK(contains(project.must_train("run").out, "already finished"));
    CHECK(project.snapshot("run") == before);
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

  TEST_CASE("a save comes before its evaluation, which a stop cuts short and a resume makes up") {
    Project const project;
    std::string text;
    while (text.size() < 1500000) text += read_file(project.dir / "text.txt");
    project.dir.write("long.txt", text);
    Words const settings = {"data.valid=long.txt", "train.steps=3"};
    project.must_train("run", settings + Words{"train.stop_at=2", "output.eval_batches=1",
                                               "output.keep_checkpoints=1"});
    int signal = SIGTERM;
    SUBCASE("SIGTERM") {}
    SUBCASE("SIGKILL") { signal = SIGKILL; }
    RunningCommand job(project.train_command("run", settings), project.options());
    wait_until(job, [&] { return project.checkpoints("run") == "step-2 step-3"; });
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
    wait_until(job, [&] { return project.logged_steps() >= 2; });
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
      REQUIRE(project.run({"export", "parent", "base"}).status == 0);
      settings[0] = "model={from: ./base, lora: {rank: 2}}";
      lose_base = [&] { fs::remove_all(project.dir / "base"); };
    }
    project.must_train("whole", settings);
    project.must_train("run", settings + Words{"train.stop_at=5"});
    lose_base();
    project.must_train("run", settings);
    CHECK(bit_equal(project.state("run"), project.state("whole")));
    auto const scored = project.run(Words{"eval", "spec.yaml", "output.dir=run"} + settings);
    REQUIRE_MESSAGE(scored.status == 0, scored.err);
    CHECK(parse_json(scored.out, "out")["valid_loss"] ==
          project.metrics("run").back()["valid_loss"]);

    project.must_train("stranger", {"train.seed=9", "train.steps=1"});
    auto const other = project.train("run", settings + Words{"model.from=stranger"});
    CHECK_MESSAGE(contains(other.err, "another experiment"), other.err);

    fs::copy(project.dir / "run/checkpoints/step-12", project.dir / "copy");
    fs::remove_all(project.dir / "run");
    CHECK(project.run({"export", "copy", "exported"}).status == 0);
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
    wait_until(job, [&] { return project.logged_steps() >= 2; });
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
      REQUIRE(project.run({"tokenize", "bytes", name + ".txt", "-o", name + ".npy"}).status == 0);
    }
    auto const original = read_file(project.dir / "text.npy");
    Words settings = {endless, "data.train=text.npy", "data.tokenizer=bytes"};
    RunningCommand job(project.train_command("run", settings), project.options(2));
    wait_until(job, [&] { return project.logged_steps() >= 2; });
    std::fstream(project.dir / "text.npy") << read_file(project.dir / "other.npy");
    auto const result = job.wait();
    CHECK(result.status == 2);
    CHECK_MESSAGE(contains(result.err, "text.npy: has changed"), result.err);
    auto const steps = project.logged_steps();
    CHECK(project.checkpoints("run") == "step-" + std::to_string(steps));

    project.dir.write("text.npy", original);
    settings.push_back("train.stop_at=" + std::to_string(steps + 1));
    project.must_train("run", settings, 2);
    project.must_train("whole", settings, 2);
    CHECK(bit_equal(project.state("run"), project.state("whole")));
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
    auto const result = project.run({"export",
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
    CHECK(project.run({"export", "run", "out"}).status == 0);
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
    wait_until(job, [&] { return project.logged_steps() >= 6; });
    CHECK_NOTHROW(reader->verify());
    reader.reset();
    wait_until(job, [&] { return !fs::exists(project.dir / "run/checkpoints/step-1"); });
    for (int round = 0; round < 5; ++round) {
      auto const result = project.run({"export", "run", "out-" + std::to_string(round)});
      CHECK_MESSAGE(result.status == 0, result.err);
    }
  }

  TEST_CASE("an export refuses weights that are not finite in its dtype") {
    Project const project;
    project.must_train("run", {"optimizer.lr=1e7", "train.steps=1"});
    auto const result = project.run({"export", "run", "out", "--dtype", "fp16"});
    CHECK(result.status == 2);
    CHECK_MESSAGE(contains(result.err, "not finite in fp16"), result.err);
    CHECK(!fs::exists(project.dir / "out"));
    CHECK(project.run({"export", "run", "out"}).status == 0);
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
      auto const plan = project.run(Words{"plan", "spec.yaml", "--json"} + more);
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
