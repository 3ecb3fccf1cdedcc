#pragma once

#include <map>

#include "../support/trainer.hpp"
#include "data/dataset.hpp"
#include "graph/inheritance.hpp"
#include "graph/model_file.hpp"
#include "samples.hpp"
#include "spec/yaml.hpp"

namespace keel::test {

using Ints = std::vector<std::int32_t>;

/// Data in a folder of its own, for a small model.
struct DataSetup {
  /// `model` is a shipped one's name, or the text of a model file.
  explicit DataSetup(std::string const& model = "llama", std::string const& with = "{}",
                     int seq = 6) {
    bool const shipped = model.find('\n') == std::string::npos;
    auto const file = shipped ? read_model_file(source_dir() / "models" / (model + ".yaml"))
                              : parse_yaml(model, "model");
    auto parameters = parse_yaml(with, "with");
    if (shipped) parameters = parameters.with("layers", 1);
    graph = build_graph(file, {parameters, 1, seq}, *shared_catalog());
    data.shuffle = false;
    data.cache = dir / "cache";
  }

  Datasets open(std::string const& name, std::string const& contents) {
    data.train = dir.write(name, contents).string();
    return open();
  }
  Datasets open() const { return open_datasets(data, tokenizer, graph, seed, options); }

  /// Each input's row, and the count of tokens.
  std::map<std::string, Ints> at(Dataset const& set, std::int64_t position) const {
    std::map<std::string, Ints> example;
    std::vector<void*> rows;
    for (auto const& input : graph.inputs) {
      auto const& [name, type] = graph.tensors[input.tensor];
      example[name].assign(elements(type.shape), 77);
      rows.push_back(example[name].data());
    }
    example["tokens"] = {static_cast<int>(set.fill(position, rows))};
    return example;
  }

  TempDir dir;
  DataSpec data;
  DataOptions options;
  Tokenizer tokenizer = Tokenizer::bytes();
  Graph graph;
  std::uint64_t seed = 0;
};

inline Ints ids(std::string const& text) { return Tokenizer::bytes().encode(text); }

inline std::string utf16(std::u16string const& text) {
  return bytes_of(std::vector(text.begin(), text.end()));
}

}  // namespace keel::test
