#include <doctest/doctest.h>

#include <cmath>
#include <sstream>

#include "../support/project.hpp"
#include "../support/scenario.hpp"
#include "base/checksum.hpp"
#include "spec/json.hpp"
#include "store/checkpoint.hpp"

namespace keel::test {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

/// A copy of tests/fixtures/release-NAME, with the manual's example plugins, which its runs name.
struct Release {
  explicit Release(std::string const& version = "0.1") {
    fs::copy(source_dir() / ("tests/fixtures/release-" + version), dir.path(),
             fs::copy_options::recursive);
    for (std::string const name :
         {"dynamic_tanh.so", "every_kth.so", "gpipe.so", "lamb.so", "lion.so"})
      fs::copy_file(build_dir() / ("tests/lib" + name), dir / ("librelease_" + name));
  }

  CommandResult run(Words const& words, int ranks = 0) const {
    return run_keel(words, {.ranks = ranks, .working_dir = dir.path(), .environment = environment});
  }

  CommandResult must_run(Words const& words, int ranks = 0) const {
    auto result = run(words, ranks);
    REQUIRE_MESSAGE(result.status == 0, result.err);
    return result;
  }

  std::vector<Value> lines(fs::path const& file) const {
    std::istringstream text(read_file(dir / file));
    std::vector<Value> values;
    for (std::string line; std::getline(text, line);) values.push_back(parse_json(line, file));
    return values;
  }

  TempDir dir;
  Words environment{"OMP_NUM_THREADS=1", "XDG_CACHE_HOME=" + (dir / "cache").string()};
};

struct FrozenRun {
  std::string name;
  double tolerance = 1e-4;
  int ranks = 0;
  bool exports = true;
  std::string release = "0.1";
};

constexpr double in_16_bits = 1e-2;

void check_same_figures(std::vector<Value> const& actual, std::vector<Value> const& expected,
                        double tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t line = 0; line < expected.size(); ++line) {
    for (auto const& entry : expected[line].entries()) {
      if (entry.first == "seconds") continue;
      INFO(entry.first, " in ", to_string(actual[line]), ", not ", to_string(expected[line]));
      REQUIRE(!actual[line][entry.first].is_null());
      auto const wanted = entry.second.number();
      CHECK(std::abs(actual[line][entry.first].number() - wanted) <= tolerance * wanted);
    }
  }
}

void check_frozen(FrozenRun const& frozen) {
  Release const release(frozen.release);
  auto const spec = frozen.name + ".yaml";
  auto const run = "runs/" + frozen.name;
  auto const expected = release.lines("expected/" + frozen.name + ".jsonl");
  if (frozen.exports) release.must_run({"export", run, "exported"});

  auto const resumed = release.must_run({"train", spec}, frozen.ranks);
  CHECK_MESSAGE(contains(resumed.err, "resuming from"), resumed.err);
  check_same_figures(release.lines(run + "/metrics.jsonl"), expected, frozen.tolerance);
}

/// Makes a checkpoint look as if its release had not known some keys of the optimizer.
void forget_optimizer_keys(fs::path const& folder, Words const& keys) {
  Checkpoint const checkpoint(folder);
  auto const identity = parse_json(checkpoint.file("experiment.json"), "experiment.json");
  auto entries = identity["optimizer"].entries();
  for (auto const& key : keys) {
    REQUIRE(std::erase_if(entries, [&](auto const& entry) { return entry.first == key; }) == 1);
  }
  auto const text = pretty_json(identity.with("optimizer", Value::map(entries)));
  auto manifest = checkpoint.manifest();
  manifest.files["experiment.json"] = {std::ssize(text), checksum(text)};
  write_whole_file(folder / "experiment.json", text);
  write_whole_file(folder / manifest_name, seal(to_json(manifest)));
}

}  // namespace

TEST_SUITE("command.release") {
  TEST_CASE("a released Llama run goes on") { check_frozen({"llama"}); }
  TEST_CASE("a released GPT-2 run in fp16 goes on") { check_frozen({"gpt2-fp16", in_16_bits}); }
  TEST_CASE("a released BERT run in bf16 goes on") { check_frozen({"bert-bf16", in_16_bits}); }
  TEST_CASE("a released classifier run goes on") { check_frozen({"bert-classifier"}); }
  TEST_CASE("a released Qwen run with sharded Muon goes on") {
    check_frozen({.name = "qwen-sharded", .ranks = 2, .exports = false});
  }
  TEST_CASE("a released Qwen2 run on completions goes on") { check_frozen({"qwen2-completions"}); }
  TEST_CASE("a released LoRA run on conversations goes on") { check_frozen({"lora-chat"}); }
  TEST_CASE("a released LoRA run in bf16 goes on") { check_frozen({"lora-bf16", in_16_bits}); }
  TEST_CASE("a released run with an outside optimizer and recompute strategy goes on") {
    check_frozen({"lion"});
  }
  TEST_CASE("a released run with an outside op goes on") {
    check_frozen({.name = "lamb", .exports = false});
  }
  TEST_CASE("a released run with an outside layout goes on") {
    check_frozen({.name = "gpipe", .ranks = 2});
  }

  TEST_CASE("runs that left their settings to e16ce43 go on with those") {
    for (std::string const name :
         {"text-rows", "full-chat", "lora-best", "classifier", "mix-sharded"}) {
      CAPTURE(name);
      check_frozen({.name = name, .ranks = name == "mix-sharded" ? 2 : 0, .release = "e16ce43"});
    }
  }

  TEST_CASE("the best checkpoint that e16ce43 kept is still the best") {
    Release const release("e16ce43");
    release.must_run({"train", "lora-best.yaml"});
    auto const scored = release.must_run({"eval", "lora-best.yaml"});
    CHECK_MESSAGE(contains(scored.err, "step-2, the best"), scored.err);
  }

  TEST_CASE("a layout's own split of attention holds, on text and on chats") {
    Release const release;
    for (auto const* data : {"data={train: data/text.txt, tokenizer: tokenizer, seq_len: 7}",
                             "data={train: data/chat.jsonl, tokenizer: base, seq_len: 63}"}) {
      auto const result = release.must_run(
          {"check", "llama.yaml", data, "model.with={layers: 1, hidden: 12, heads: 3, kv_heads: 3}",
           load_fixture("uneven_heads"), "parallel={heads: {degree: 2}}"},
          2);
      CHECK_MESSAGE(contains(result.out, "passed:"), result.out);
    }
  }

  TEST_CASE("a model file that is rewritten is a change only if its graph is") {
    Release const release;
    release.dir.write("mine.yaml",
                      "{extends: qwen2, with: {spare: 1}, nodes: {norm: {tag: last}}}");
    release.dir.write("other.yaml", "{extends: qwen2, nodes: {norm: {eps: 0.5}}}");
    for (auto const* change :
         {"model.from=other.yaml", "model.with.window=3", "model.with.rope_theta=5"}) {
      auto const changed = release.run({"train", "qwen2-completions.yaml", change});
      CHECK_MESSAGE(contains(changed.err, "another experiment"), change, changed.err);
    }
    auto const same = release.must_run({"train", "qwen2-completions.yaml", "model.from=mine.yaml"});
    CHECK_MESSAGE(contains(same.err, "resuming from"), same.err);
  }

  TEST_CASE("a key that a checkpoint lacks is a change only if it is not at its default") {
    Release const release;
    release.must_run({"train", "llama.yaml", "train.stop_at=4"});
    forget_optimizer_keys(release.dir / "runs/llama/checkpoints/step-4", {"eps", "groups"});
    auto const changed = release.run({"train", "llama.yaml", "optimizer.eps=1e-3"});
    CHECK(changed.status == 2);
    CHECK_MESSAGE(contains(changed.err, "optimizer.eps: unset in the checkpoint"), changed.err);
    CHECK(!contains(changed.err, "optimizer.groups"));
    release.must_run({"train", "llama.yaml", "optimizer.eps=1e-8"});
  }
}

}  // namespace keel::test
