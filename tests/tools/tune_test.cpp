#include <doctest/doctest.h>

#include "../support/project.hpp"
#include "spec/json.hpp"

namespace keel::test {
namespace {

constexpr char const* spec = R"(
model: {from: llama, with: {vocab: 64, hidden: 64, layers: 2, heads: 4}}
data: {train: {random: 100}, seq_len: 32}
train: {steps: 10, batch: 4}
)";

struct Folder {
  Folder() {
    dir.write("run.yaml", spec);
    auto profile = read_file(source_dir() / "configs/machines/a100.yaml");
    std::string const device = "device: cuda";
    dir.write("cpu.yaml", profile.replace(profile.find(device), device.size(), "device: cpu"));
  }

  CommandResult keel(std::vector<std::string> const& words, int ranks = 0) const {
    return run_keel(words, {.ranks = ranks, .working_dir = dir.path()});
  }

  Value json(std::vector<std::string> words) const {
    words.emplace_back("--json");
    auto const result = keel(words);
    REQUIRE_MESSAGE(result.status == 0, result.err);
    return parse_json(result.out, "the output");
  }

  TempDir dir;
};

}  // namespace

TEST_SUITE("command.tune") {
  TEST_CASE("a calibrated profile tunes a job, whose overrides plan as promised and train") {
    Folder const folder;
    auto const calibrated = folder.keel({"calibrate", "-o", "here.yaml", "--seconds", "0.1"}, 2);
    REQUIRE_MESSAGE(calibrated.status == 0, calibrated.err);
    auto const profile = read_file(folder.dir / "here.yaml");
    CHECK(contains(profile, "ranks_per_node: 2"));
    CHECK(contains(profile, "links.network is not measured"));

    auto const best =
        folder.json({"tune", "run.yaml", "--ranks", "2", "--machine", "here.yaml"})["candidates"]
            .items()
            .at(0);
    std::vector<std::string> words{"train", "run.yaml"};
    for (auto const& setting : best["overrides"].items()) words.push_back(setting.text());
    words.insert(words.end(), {"--machine", "here.yaml"});
    CHECK(contains(folder.keel(words, 2).out, "% of the peak"));
    CHECK(occurrences(read_file(folder.dir / "runs/run/metrics.jsonl"), "share_of_peak") == 10);
    words[0] = "plan";
    words.insert(words.end(), {"--ranks", "2"});
    auto const plan = folder.json(words);
    CHECK(plan["fits"] == true);
    CHECK(plan["step_seconds"] == best["step_seconds"]);
  }

  TEST_CASE("a shipped profile plans for its GPU, and the page draws the time") {
    Folder const folder;
    auto const result = folder.keel({"plan", "run.yaml", "parallel.pipeline.degree=2", "--machine",
                                     "h100", "--html", "plan.html"});
    CHECK(contains(result.out, "on a GPU"));
    CHECK(contains(result.out, "on h100, whose figures are not measured\n  fits"));
    CHECK(contains(read_file(folder.dir / "plan.html"), "Time on h100"));
    auto const clash = folder.keel({"plan", "run.yaml", "--machine", "h100", "--device", "cpu"});
    CHECK(clash.status == 2);
  }

  TEST_CASE("the planned micro-batch fits the fullest rank, which need not be the first") {
    Folder const folder;
    auto const plan = [&](std::string const& machine, std::string const& micro_batch = "null") {
      return folder.json({"plan", "run.yaml", "parallel.pipeline.degree=2", "model.with.vocab=8192",
                          "train.micro_batch=" + micro_batch, "--machine", machine});
    };
    auto const bytes = [](Value const& planned, std::size_t stage) {
      return planned["ranks"].items().at(stage)["device_bytes"].integer();
    };
    auto const roomy = plan("cpu.yaml");
    auto const half = roomy["micro_batch"].integer() / 2;
    auto const usable = (bytes(roomy, 1) + bytes(plan("cpu.yaml", std::to_string(half)), 1)) / 2;
    REQUIRE(bytes(roomy, 0) < usable);

    auto profile = read_file(folder.dir / "cpu.yaml");
    std::string const memory = "79GiB";
    profile.replace(profile.find(memory), memory.size(), std::to_string(usable * 100 / 95));
    folder.dir.write("tight.yaml", profile);
    CHECK(plan("tight.yaml")["micro_batch"] == Value(half));
  }

  TEST_CASE("the time is for the lengths that the rows have") {
    Folder const folder;
    std::string rows;
    for (int row = 0; row < 8; ++row)
      rows += R"({"input_ids": [1, 2, 3, 4, 5, 6, 7, 8]})"
              "\n";
    folder.dir.write("rows.jsonl", rows);
    auto const plan =
        folder.json({"plan", "run.yaml", "data.train=rows.jsonl", "--machine", "a100"});
    CHECK(plan["tokens_per_second"].number() * plan["step_seconds"].number() ==
          doctest::Approx(4 * 8));
  }

  TEST_CASE("on a CPU, memory is saved by offloading to the disk, and not to the host") {
    Folder const folder;
    auto const best_under = [&](std::string const& memory) {
      return folder
          .json({"tune", "run.yaml", "model.with={vocab: 64, hidden: 1024, layers: 8, heads: 4}",
                 "train.micro_batch=1", "recompute={name: full, offload: none}", "--ranks", "1",
                 "--machine", "cpu.yaml", "--memory", memory})["candidates"]
          .items()
          .at(0);
    };
    auto const roomy = best_under("8GiB");
    CHECK(!contains(to_string(roomy), "optimizer.offload"));
    auto const tight = best_under(std::to_string(roomy["device_bytes"].integer() - 1));
    CHECK(contains(to_string(tight), "optimizer.offload=disk"));
  }

  TEST_CASE("a setting that fits is not offered again with offloading") {
    auto const tuned = Folder().json(
        {"tune", "run.yaml", "train.micro_batch=1", "--ranks", "1", "--machine", "cpu.yaml"});
    CHECK(!tuned["candidates"].items().empty());
    CHECK_MESSAGE(!contains(to_string(tuned), "offload"), to_string(tuned));
  }

  TEST_CASE("too little memory is refused with the least that would do") {
    auto const result = Folder().keel(
        {"tune", "run.yaml", "--ranks", "1", "--machine", "a100", "--memory", "1MiB"});
    CHECK(result.status == 2);
    CHECK(contains(result.err, "fits in 1.00 MiB of device memory. The least is"));
    std::string const before = "The least is ";
    auto const least = std::stoll(result.err.substr(result.err.find(before) + before.size()));
    CHECK(Folder()
              .keel({"tune", "run.yaml", "--ranks", "1", "--machine", "a100", "--memory",
                     std::to_string(least)})
              .status == 0);
  }

  TEST_CASE("--seconds ends the search, and bad numbers are refused") {
    Folder const folder;
    auto const tune = [&](std::string const& flag, std::string const& value) {
      return folder.keel({"tune", "run.yaml", "--ranks", "4", "--machine", "a100", flag, value});
    };
    auto const hurried = tune("--seconds", "1e-9");
    CHECK(contains(hurried.err, " 1 planned; more --seconds may find"));
    CHECK(contains(hurried.out, "train.micro_batch="));
    for (auto const* flag : {"--seconds", "--effort", "--headroom"})
      CHECK(contains(tune(flag, "-1").err, std::string(flag) + " must be"));
    CHECK(contains(tune("--headroom", "5").err, "0.05 for 5%"));
  }
}

}  // namespace keel::test
