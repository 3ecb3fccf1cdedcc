#pragma once

#include "store/gguf_file.hpp"
#include "store/hub_export.hpp"

namespace keel {

/// One of llama.cpp's tensors.
struct GgufPlace {
  std::string name;
  std::vector<Parameter> parts;  // whose rows it joins
  bool paired = false;           // the rows of a head that RoPE turns together are neighbours
  bool plus_one = false;
  bool exact = false;  // it stays fp32
};

/// A model as its family's file in models/gguf describes it to llama.cpp.
class GgufFamily {
 public:
  /// Refuses a family that has no such file, and a model that llama.cpp would compute otherwise.
  GgufFamily(TrainedModel const& model, Catalog const& catalog);

  std::string const& architecture() const { return rules_["architecture"].text(); }
  /// Without transforms, and with the tensors that an export fills with zeros.
  Graph const& graph() const { return graph_; }
  std::int64_t vocab() const { return names_["vocab"].integer(); }

  void add_keys(GgufKeys& keys) const;
  std::vector<GgufPlace> places() const;
  /// Those that come of settings, and not of training.
  std::vector<GgufTensor> computed_tensors() const;

 private:
  Value rules_;
  Value names_;  // for the rules' expressions
  Graph graph_;
};

}  // namespace keel
