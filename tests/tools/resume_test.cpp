#include <doctest/doctest.h>

#include <fstream>

#include "../support/project.hpp"
#include "store/checkpoint.hpp"

namespace keel::test {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

void flip_a_bit(fs::path const& file) {
  auto contents = read_file(file);
  contents[contents.size() * 3 / 4] ^= 1;
  std::ofstream(file, std::ios::binary) << contents;
}

}  // namespace

TEST_SUITE("command.resume") {
  TEST_CASE("stopping and resuming changes no bit") {
    Project const project;
    Words settings = {"output.eval_every=4"};
    int ranks = 0;
    bool scaled = false;
    SUBCASE("fp32") {}
    SUBCASE("fp16, whose loss scale falls") {
      scaled = true;
      settings = settings + Words{"train.precision=fp16", "data.seq_len=1", "train.batch=1",
                                  "optimizer.offload=disk"};
    }
    SUBCASE("LoRA on another run's weights, with Muon") {
      project.must_train("base");
      settings = settings + Words{"model.from=base", "model.lora.rank=2", "optimizer.name=muon"};
    }
    SUBCASE("bf16, sharded") {
      settings = settings + Words{"train.precision=bf16", "parallel.data.zero=3"};
      ranks = 2;
    }
    project.must_train("whole", settings, ranks);
    project.must_train("parts", settings + Words{"train.stop_at=5"}, ranks);
    CHECK(project.status("parts")["status"].text() == "stopped");
    CHECK(project.status("parts")["step"].integer() == 5);
    project.must_train("parts", settings + Words{"train.time_limit=0.001s"}, ranks);
    CHECK(project.status("parts")["step"].integer() == 6);
    project.must_train("parts", settings, ranks);

    CHECK(project.status("parts")["status"].text() == "finished");
    CHECK(bit_equal(project.state("parts"), project.state("whole")));
    CHECK(project.metrics("parts") == project.metrics("whole"));
    // The warm-up has ten steps.
    CHECK(project.metrics("parts").at(5)["lr"].number() == 1e-2 * 6 / 10);
    if (scaled) CHECK(project.metrics("parts").at(6)["loss_scale"].number() < 65536);
  }

  TEST_CASE("a run carries on under any layout") {
    Project const project;
    Words const momentum = {"optimizer.name=momentum", "optimizer.lr=0.1"};
    project.must_train("whole", momentum);
    project.must_train("parts", momentum + Words{"train.stop_at=2"});
    project.must_train("parts", momentum + Words{"train.stop_at=4", "parallel.pipeline.degree=2"},
                       2);
    project.must_train(
        "parts",
        momentum + Words{"train.stop_at=7", "parallel.tensor.degree=2", "parallel.data.zero=1"}, 4);
    project.must_train("parts", momentum + Words{"train.stop_at=9", "parallel.data.zero=3"}, 3);
    project.must_train("parts", momentum + Words{"train.micro_batch=4", "recompute.name=full",
                                                 "optimizer.offload=host"});

    CHECK(matches(project.state("parts"), project.state("whole")));
    auto const whole = project.metrics("whole");
    auto const parts = project.metrics("parts");
    REQUIRE(parts.size() == whole.size());
    for (std::size_t i = 0; i < whole.size(); ++i) {
      CHECK(parts[i]["loss"].number() == doctest::Approx(whole[i]["loss"].number()).epsilon(1e-5));
      CHECK(parts[i]["tokens"].integer() == whole[i]["tokens"].integer());
    }
  }

  TEST_CASE("a finished run stays as it is, until train.steps is raised") {
    Project const project;
    project.must_train("run");
    auto const before = project.snapshot("run");
    CHECK(contains(project.must_train("run").out, "already finished"));
    CHECK(project.snapshot("run") == before);

    // Files count by their contents, not their paths.
    fs::rename(project.dir / "text.txt", project.dir / "moved.txt");
    project.must_train("run", {"train.steps=14", "data.train=moved.txt"});
    CHECK(project.metrics("run").size() == 14);
    CHECK(project.checkpoints("run") == "step-12 step-14");
  }

  TEST_CASE("another experiment is refused by name") {
    Project const project;
    project.must_train("run", {"train.stop_at=3"});
    auto const before = project.snapshot("run");
    project.dir.write("other.txt", read_file(project.dir / "text.txt").replace(0, 1, "1"));
    for (std::string const change :
         {"train.seed=4", "train.batch=5", "optimizer.lr=0.5", "optimizer.schedule.warmup=2",
          "data.train=other.txt", "data.seq_len=4", "model.with.dropout=0",
          "train.precision=bf16"}) {
      CAPTURE(change);
      auto const result = project.train("run", {change});
      CHECK(result.status == 2);
      CHECK(contains(result.err, change.substr(0, change.find('='))));
      CHECK(contains(result.err, "output.dir"));
      CHECK(contains(result.err, "pass --resume-changed"));
    }
    for (std::string const change :
         {"model.with.layers=1", "model.with.ffn=8", "optimizer.name=momentum"}) {
      CAPTURE(change);
      auto const result = project.train("run", {change, "--resume-changed"});
      CHECK(result.status == 2);
      CHECK(contains(result.err, "does not fit"));
    }
    CHECK(project.snapshot("run") == before);

    Words const changes = {"optimizer.lr=0.5", "train.batch=5"};
    project.must_train("run", changes + Words{"--resume-changed", "train.stop_at=4"});
    CHECK(project.metrics("run").at(3)["lr"].number() == 0.5 * 4 / 10);
    CHECK(project.train("run", changes).status == 0);
  }

  TEST_CASE("a run keeps its place in the text under another length, and in later jobs") {
    Project const project;
    Words const frozen = {"model.with.dropout=0", "optimizer={name: sgd, lr: 1e-30}",
                          "data.shuffle=false", "train.batch=1"};
    project.must_train("short", frozen + Words{"data.seq_len=2"});
    project.must_train("run", frozen + Words{"data.seq_len=6", "train.stop_at=2"});
    project.must_train("run",
                       frozen + Words{"data.seq_len=2", "train.stop_at=3", "--resume-changed"});
    project.must_train("run", frozen + Words{"data.seq_len=2", "train.stop_at=4"});
    CHECK(project.metrics("run").at(2)["loss"] == project.metrics("short").at(6)["loss"]);
    CHECK(project.metrics("run").at(3)["loss"] == project.metrics("short").at(7)["loss"]);

    project.dir.write("text.txt", read_file(project.dir / "text.txt") + "1");
    auto const refused = project.train("run", frozen + Words{"data.seq_len=2"});
    CHECK(contains(refused.err, "text.txt has changed, or is now read differently"));
  }

  TEST_CASE("other data makes a run forget how its losses varied, and another rate does not") {
    Project const project;
    for (std::string const change : {"data.seq_len=5", "optimizer.lr=5e-3"}) {
      auto const run = change.substr(0, change.find('.'));
      project.must_train(run, {"train.stop_at=3"});
      project.must_train(run, {change, "train.stop_at=4", "--resume-changed"});
      auto const progress =
          Checkpoint(project.dir / run / "checkpoints/step-4").manifest().progress;
      CHECK((progress.loss_spread == 0) == (run == "data"));
    }
  }

  TEST_CASE("a damaged checkpoint is passed over with a warning") {
    Project const project;
    project.must_train("run", {"output.checkpoint_every=5"});
    auto const state = project.state("run");
    auto const metrics = project.metrics("run");
    auto const newest = project.dir / "run/checkpoints/step-12";
    auto const shard = newest / "rank-00000.safetensors";
    SUBCASE("a shard cut short") { fs::resize_file(shard, fs::file_size(shard) - 100); }
    SUBCASE("a flipped bit in a shard") { flip_a_bit(shard); }
    SUBCASE("a flipped bit in the manifest") { flip_a_bit(newest / "manifest.json"); }
    SUBCASE("a missing file") { fs::remove(newest / "tokenizer.json"); }

    auto const result = project.must_train("run", {"output.checkpoint_every=5"});
    CHECK(contains(result.err, "warning: passing over a damaged checkpoint: " + newest.string()));
    CHECK(contains(result.err, "step-10"));
    CHECK(project.checkpoints("run") == "step-10 step-12 step-12.damaged step-5");
    CHECK(bit_equal(project.state("run"), state));
    CHECK(project.metrics("run") == metrics);
  }

  TEST_CASE("if every checkpoint is damaged, the run does not start over") {
    Project const project;
    project.must_train("run", {"train.stop_at=2"});
    flip_a_bit(project.dir / "run/checkpoints/step-2/rank-00000.safetensors");
    auto const before = project.snapshot("run");
    auto const result = project.train("run");
    CHECK(result.status == 2);
    CHECK(contains(result.err, "every checkpoint here is damaged"));
    CHECK(project.snapshot("run") == before);
  }

  TEST_CASE("a checkpoint of format version 1 carries on") {
    Project const project;
    auto const fixture = source_dir() / "tests/fixtures/checkpoint-v1";
    fs::create_directory(project.dir / "old");
    fs::copy(fixture / "checkpoints", project.dir / "old/checkpoints", fs::copy_options::recursive);
    auto const train = [&](std::string const& run) {
      return run_keel({"train", fixture / "spec.yaml", "output.dir=" + run, "data.cache=cache",
                       "optimizer.clip_norm=off", "optimizer.schedule.name=constant"},
                      project.options());
    };
    auto const resumed = train("old");
    REQUIRE_MESSAGE(resumed.status == 0, resumed.err);
    CHECK(project.metrics("old").at(0)["step"].integer() == 4);
    REQUIRE(train("new").status == 0);
    CHECK(matches(project.state("old"), project.state("new")));
  }

  TEST_CASE("a checkpoint never causes a plugin to be loaded") {
    Project const project;
    auto const plugin = project.dir / "libwitness.so";
    fs::copy_file(build_dir() / "tests/libwitness.so", plugin);
    project.must_train("run",
                       {"plugins=[libwitness.so]", "recompute.name=witness", "train.stop_at=2"});
    // Any attempt to load it would now be refused.
    project.dir.write(plugin, "no library");
    CHECK(project.train("run").status == 0);
    CHECK(project.train("next", {"model.from=run/checkpoints/step-2"}).status == 0);
  }
}

}  // namespace keel::test
