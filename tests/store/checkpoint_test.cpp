#include "store/checkpoint.hpp"

#include <doctest/doctest.h>

#include <numeric>
#include <random>

#include "../support/temp_dir.hpp"
#include "base/checksum.hpp"
#include "run/engine/checkpoint_writer.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel::test {
namespace {

Manifest small_manifest() {
  return {.progress = {7, 42, 6, 2, 0x1p-3F, 1, 5, 0.1 + 0.2, 0.25},
          .files = {{"a", {10, 0xfedcba9876543210U}}, {"b", {20, 1}}},
          .tensors = {
              {"w",
               {DType::bf16,
                {2, 3},
                {{"a", "w#0", {{0, 0}, {2, 1}}, 0, 2}, {"b", "w#1", {{0, 1}, {2, 2}}, 0, 4}}}}}};
}

std::string edited(std::string text, std::string const& from, std::string const& to) {
  REQUIRE(text.find(from) != std::string::npos);
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

/// Cuts a tensor into boxes at random, and some of those into two runs, as layouts do.
void cut(Shard const& shard, int depth, std::mt19937& random, std::vector<Shard>& shards) {
  auto const dim = random() % shard.whole.size();
  auto const size = shard.box.shape[dim];
  auto first = shard;
  auto second = shard;
  if (depth > 0 && size > 1) {
    first.box.shape[dim] = 1 + static_cast<std::int64_t>(random() % (size - 1));
    second.box.offset[dim] += first.box.shape[dim];
    second.box.shape[dim] -= first.box.shape[dim];
    cut(first, depth - 1, random, shards);
    cut(second, depth - 1, random, shards);
    return;
  }
  auto const count = elements(shard.box.shape);
  first.count = second.begin = static_cast<std::int64_t>(random() % count);
  second.count = count - first.count;
  if (first.count > 0) shards.push_back(first);
  shards.push_back(second);
}

/// A checkpoint of one tensor, "t", whose elements count up from 0.
void write_counting_tensor(std::filesystem::path const& run_dir, std::vector<Shard> const& shards) {
  PendingCheckpoint pending(run_dir, 1);
  Manifest manifest;
  auto& tensor = manifest.tensors["t"];
  tensor.shape = shards.front().whole;
  std::vector<TensorEntry> entries;
  std::vector<float> values;
  for (auto const& shard : shards) {
    entries.push_back({std::to_string(entries.size()), DType::f32, {shard.count}});
    tensor.shards.push_back({"shard", entries.back().name, shard.box, shard.begin, shard.count});
    for_each_run(shard, 0, shard.count,
                 [&](std::int64_t global, std::int64_t, std::int64_t length) {
                   while (length-- > 0) values.push_back(static_cast<float>(global++));
                 });
  }
  SafetensorsWriter writer(pending.folder() / "shard", entries);
  writer.append(values, DType::f32);
  writer.finish();
  auto const contents = read_file(pending.folder() / "shard");
  manifest.files["shard"] = {std::ssize(contents), checksum(contents)};
  pending.commit(manifest, {});
}

}  // namespace

TEST_SUITE("store.checkpoint") {
  TEST_CASE("a manifest reads back as itself") {
    auto const text = seal(to_json(small_manifest()));
    CHECK_NOTHROW(check_seal(text, "manifest"));
    CHECK(parse_manifest(text, "manifest") == small_manifest());
  }

  TEST_CASE("a manifest that points outside its tensors or its folder is refused") {
    auto const text = to_json(small_manifest());
    for (auto const& edit : std::vector<std::pair<std::string, std::string>>{
             {R"("a")", R"("../a")"},
             {R"("a")", R"("/a")"},
             {R"("a")", R"("..")"},
             {R"("file":"a")", R"("file":"c")"},
             {R"("offset":[0,1])", R"("offset":[0,2])"},
             {R"("offset":[0,1])", R"("offset":[0,-1])"},
             {R"("offset":[0,1])", R"("offset":[0])"},
             {R"("count":4)", R"("count":3)"},
             {R"("begin":0)", R"("begin":1)"},
             {R"("shape":[2,3])", R"("shape":[4294967296,4294967296])"},
             {R"("step":7)", R"("step":)" + std::string(100000, '[')},
             {"bf16", "fp8"}}) {
      CAPTURE(edit.second.substr(0, 40));
      CHECK_THROWS_AS(parse_manifest(edited(text, edit.first, edit.second), "m"), InputError);
    }
    CHECK_THROWS_AS(parse_manifest(edited(text, R"("version": 1)", R"("version": 4)"), "m"),
                    NewerFormat);
  }

  TEST_CASE("any changed byte breaks the seal, and the parser only ever refuses") {
    auto const sound = seal(to_json(small_manifest()));
    std::string const letters = "0123456789-.e\"[]{},: \\x\xff";
    std::mt19937 random(1);
    int accepted = 0;
    for (int round = 0; round < 3000; ++round) {
      auto text = sound;
      text.replace(random() % text.size(), random() % 3, random() % 3,
                   letters[random() % letters.size()]);
      if (text == sound) continue;
      CHECK_THROWS_AS(check_seal(text, "m"), InputError);
      try {
        auto const manifest = parse_manifest(text, "m");
        CHECK(parse_manifest(to_json(manifest), "m") == manifest);
        ++accepted;
      } catch (InputError const& error) {
        CHECK(std::string(error.what()).starts_with("m: "));
      }
    }
    CHECK(accepted > 50);
  }

  TEST_CASE("any run of a tensor is read from any tiling") {
    std::mt19937 random(2);
    for (auto const& whole : std::vector<Shape>{{17}, {5, 7}, {6, 1}, {3, 4, 5}, {2, 3, 2, 4}}) {
      CAPTURE(to_string(whole));
      std::vector<Shard> shards;
      cut({.whole = whole, .box = {Shape(whole.size()), whole}}, 3, random, shards);
      TempDir const dir;
      write_counting_tensor(dir.path(), shards);
      Checkpoint const checkpoint(checkpoint_folder(dir.path(), 1));
      checkpoint.verify();
      for (std::int64_t first = 0; first < elements(whole); ++first) {
        std::vector<float> expected(1 + random() % (elements(whole) - first));
        std::iota(expected.begin(), expected.end(), static_cast<float>(first));
        std::vector<float> values(expected.size(), -1);
        checkpoint.read("t", first, values);
        REQUIRE(values == expected);
      }
    }
  }

  TEST_CASE("a tensor takes no more room in a manifest at 16,384 ranks than at 32") {
    auto const listing = [](std::int64_t ranks) {
      constexpr std::int64_t tensor_degree = 8;
      Shape const whole = {28672, 8192};
      std::vector<StoredShard> shards;
      for (std::int64_t rank = 0; rank < ranks; ++rank) {
        Shape const part = {whole[0], whole[1] / tensor_degree};
        auto const count = elements(part) / (ranks / tensor_degree);
        shards.push_back({shard_file_name("rank", rank),
                          "w#0",
                          {{0, rank % tensor_degree * part[1]}, part},
                          rank / tensor_degree * count,
                          count});
      }
      Manifest manifest{.tensors = {{"w", {DType::f32, whole, joined(shards)}}}};
      for (auto const& shard : shards) manifest.files[shard.file] = {};
      CHECK(parse_manifest(to_json(manifest), "m") == manifest);
      auto const& last = manifest.tensors.at("w").shards.back();
      CHECK(repetition(last, last.repeat - 1) == shards.back());
      return manifest.tensors.at("w").shards.size();
    };
    CHECK(listing(32) == 8);
    CHECK(listing(16384) == 8);
  }

  TEST_CASE("a piece that repeats beyond its window or its files is refused") {
    Manifest manifest{
        .tensors = {
            {"w",
             {DType::f32, {6}, {{shard_file_name("rank", 0), "w#0", {{0}, {6}}, 0, 2, 3, 1}}}}}};
    for (int rank = 0; rank < 3; ++rank) manifest.files[shard_file_name("rank", rank)] = {};
    auto const text = to_json(manifest);
    CHECK(parse_manifest(text, "m") == manifest);
    CHECK(text.find(R"("version": 2)") != std::string::npos);
    for (auto const* repeat : {"0", "2", "4", "72057594037927936"}) {
      auto const wrong = edited(text, R"("repeat":3)", std::string(R"("repeat":)") + repeat);
      CHECK_THROWS_AS(parse_manifest(wrong, "m"), InputError);
    }
    CHECK_THROWS_AS(parse_manifest(edited(text, R"("stride":1)", R"("stride":2)"), "m"),
                    InputError);
  }

  TEST_CASE("checkpoints are ordered by step, and only finished ones count") {
    TempDir const dir;
    for (auto const* name :
         {"step-9", "step-10", "step-100", "step-011", "step-200.damaged", "notes"}) {
      dir.write(std::filesystem::path("checkpoints") / name / "file", "");
    }
    PendingCheckpoint const pending(dir.path(), 300);
    prune_checkpoints(dir.path(), 2);
    CHECK(checkpoints_in(dir.path()) ==
          std::vector{checkpoint_folder(dir.path(), 100), checkpoint_folder(dir.path(), 10)});
    CHECK(std::filesystem::exists(dir / "checkpoints/notes/file"));
    CHECK(std::filesystem::exists(dir / "checkpoints/step-200.damaged/file"));
  }
}

TEST_SUITE("mpi.checkpoint") {
  TEST_CASE("ranks' pieces reach rank 0 joined, over any number of levels") {
    auto const world = World::all();
    std::int64_t const ranks = world.size();
    auto const shard_of = [&](std::int64_t rank) {
      return StoredShard{shard_file_name("rank", rank), "w#0", {{0}, {5 * ranks}}, 5 * rank, 5};
    };
    auto all = shard_of(0);
    all.repeat = ranks;
    all.stride = ranks > 1 ? 1 : 0;
    for (int const fan_in : {2, 3, 8}) {
      auto const gathered = gather_tensors(
          {{"w", {DType::f32, {5 * ranks}, {shard_of(world.rank())}}}}, world, fan_in);
      if (world.rank() == 0) CHECK(gathered.at("w").shards == std::vector{all});
    }
  }
}

}  // namespace keel::test
