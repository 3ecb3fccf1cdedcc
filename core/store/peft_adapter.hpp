#pragma once

#include <cmath>
#include <keel/format.hpp>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "store/hub_export.hpp"
#include "store/hub_mapping.hpp"

namespace keel {

/// What the formats of adapters say of the transform `lora`.
struct LoraSettings {
  std::int64_t rank = 0;
  double alpha = 0;
  double dropout = 0;
  bool rslora = false;
  bool dora = false;

  /// What alpha is divided by, for an adapter of some rank.
  double divisor(std::int64_t width) const {
    return rslora ? std::sqrt(static_cast<double>(width)) : static_cast<double>(width);
  }
};

inline bool has_lora(TrainedModel const& model) {
  return !model.transforms.options["lora"].is_null();
}
LoraSettings lora_of(TrainedModel const& model, Catalog const& catalog);

/// The model's `graph` with LoRA. Refuses any other transform that an adapter would have to carry.
Graph lora_graph(TrainedModel const& model, Graph const& graph, Catalog const& catalog);

/// One adapter for weights whose rows are joined. It has the summed rank of those that are adapted,
/// and its B is zero off the diagonal.
struct JoinedLora {
  std::int64_t experts = 1;
  std::int64_t rank = 0;
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
  std::vector<float> a;  // [experts, rank, inputs]
  std::vector<float> b;  // [experts, outputs, rank]
};

JoinedLora joined_lora(Graph const& graph, std::vector<Parameter> const& parts,
                       TensorSource const& weights, std::int64_t rank);

/// The length of each of a weight's rows, once it is stored in `format`.
std::vector<float> row_norms(TensorSource const& weights, std::string const& name,
                             std::int64_t rows, Format format = {});

/// LoRA's matrices as PEFT holds them, joined where Transformers has one weight for several.
class PeftAdapter : public TensorSource {
 public:
  /// Any other name is read from `weights`, which must outlive this.
  PeftAdapter(HubMapping const& mapping, Graph const& graph, LoraSettings const& lora,
              TensorSource const& weights);

  std::vector<std::string> names() const;
  bool adapts(std::string const& module) const { return modules_.contains(module); }
  /// `config` with the keys of adapter_config.json that say what is adapted, and how.
  Value described_in(Value const& config) const;

  std::optional<Shape> shape(std::string const& name) const override;
  void read(std::string const& name, std::int64_t first, std::span<float> to) const override;

 private:
  struct Matrix {
    Shape shape;
    std::vector<float> values;
  };

  void add(std::string const& module, std::string const& target,
           std::vector<std::string> const& weights);
  std::vector<float> magnitudes(std::vector<Parameter> const& parts) const;

  Graph const& graph_;
  LoraSettings lora_;
  TensorSource const& weights_;
  std::map<std::string, Matrix> matrices_;
  std::set<std::string> modules_;
  std::set<std::string> expert_parameters_;
  Value::Map ranks_;  // where they are not the run's
  Value::Map alphas_;
  bool transposed_ = false;
};

}  // namespace keel
