#pragma once

#include <doctest/doctest.h>

#include <functional>

#include "../support/project.hpp"
#include "spec/json.hpp"
#include "store/safetensors.hpp"

namespace keel::test {

/// A folder for tests that start from a small Hugging Face model.
struct BaseFolders {
  using Words = std::vector<std::string>;

  BaseFolders() {
    dir.write("ids.jsonl", R"({"input_ids": [1, 2, 3, 2, 4]})");
    dir.write("run.yaml", R"(
model: {from: base}
data: {train: ids.jsonl, seq_len: 12, shuffle: false, cache: cache}
train: {batch: 1, steps: 2}
optimizer: {name: adam, lr: 0.01, schedule: {name: constant, warmup: 0}}
output: {dir: run})");
  }

  CommandResult keel(Words const& words, int status = 0, int ranks = 0) const {
    auto result =
        run_keel(words, {.ranks = ranks, .working_dir = dir.path(), .environment = environment});
    REQUIRE_MESSAGE(result.status == status, result.err);
    return result;
  }

  CommandResult train(Words const& more = {}, int ranks = 0) const {
    return keel(Words{"train", "run.yaml"} + more, 0, ranks);
  }

  void refuses(Words const& words, std::string const& message) const {
    auto const error = keel(words, 2).err;
    CHECK_MESSAGE(contains(error, message), error);
  }

  /// Trains a shipped model in first/, and exports it to base/.
  void make_base(std::string const& family, Words const& more = {},
                 Words const& export_flags = {}) const {
    train(Words{"model={from: " + family +
                    ", with: {vocab: 256, hidden: 16, layers: 1, heads: 2, ffn: 8, init_std: 0.2}}",
                "output.dir=first"} +
          more);
    keel(Words{"export", "first", "base"} + export_flags);
  }

  Value json(std::string const& file) const { return read_json(dir / file); }

  void set(std::string const& file, std::string const& key, Value const& value) const {
    dir.write(file, to_string(json(file).with(key, value)));
  }

  Tensors tensors(std::string const& file) const {
    SafetensorsReader const reader(dir / file);
    Tensors all;
    for (auto const& [name, tensor] : reader.tensors()) {
      all[name].resize(elements(tensor.shape));
      reader.read(name, 0, all[name]);
    }
    return all;
  }

  /// Adds 1 to the last element of a tensor of base/.
  void change_base(std::string const& name) const {
    auto const path = dir / "base/model.safetensors";
    auto const tensor = SafetensorsReader(path).tensors().at(name);
    float const value = tensors("base/model.safetensors").at(name).back() + 1;
    File::open_or_create(path).write(tensor.offset + tensor.bytes - 4, &value, 4);
  }

  TempDir dir;
  Words environment{"OMP_NUM_THREADS=1", "HF_HUB_CACHE=" + (dir / "hub").string()};
};

}  // namespace keel::test
