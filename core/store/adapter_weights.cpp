#include <fmt/core.h>

#include "base/values.hpp"
#include "graph/inheritance.hpp"
#include "store/adapter_file.hpp"
#include "store/adapter_import.hpp"
#include "store/peft_adapter.hpp"
#include "store/stored_runs.hpp"
#include "store/tensor_files.hpp"
#include "store/transposed_reader.hpp"

namespace keel {
namespace {

class WeightsWithAdapter : public TensorSource {
 public:
  WeightsWithAdapter(std::filesystem::path const& adapter, HubFolder const& base,
                     Graph const& graph, Value const& fresh)
      : file_(adapter, read_model_file(base.model_file)) {
    auto unread = items_of(fresh);
    for (auto const& parameter : graph.parameters) {
      auto const& [name, type] = graph.tensors[parameter.tensor];
      if (matches_any(fresh, name)) continue;
      if (parameter.transform == "lora") {
        add_lora_part(graph, name, type.shape);
      } else if (auto const stored = file_.replacement_of(name);
                 parameter.transform.empty() && !stored.empty()) {
        auto run = stored_runs(file_.mapping(), graph, parameter)[0];
        require_fit(stored, run.shape);
        run.names = {stored};
        replaced_[name] = {type.shape, std::move(run)};
        unread.emplace_back(name);
      }
    }
    base_ = open_hub_weights(base, graph, Value::list(unread));
  }

  std::optional<Shape> shape(std::string const& name) const override {
    if (replaced_.contains(name)) return replaced_.at(name).shape;
    return parts_.contains(name) ? parts_.at(name).shape : base_->shape(name);
  }

  void read(std::string const& name, std::int64_t first, std::span<float> to) const override {
    if (replaced_.contains(name)) {
      auto const& run = replaced_.at(name).run;
      if (run.shape.size() != 2 || !file_.mapping().is_transposed(name))
        return file_.read(run.names[0], run.first_stored + first, to);
      return transposer_.read(file_, run.names[0], run.shape[0], run.shape[1], first, to);
    }
    if (!parts_.contains(name)) return base_->read(name, first, to);
    if (name != loaded_) values_ = values_of(parts_.at(name));
    loaded_ = name;
    std::copy_n(values_.begin() + first, to.size(), to.begin());
  }

 private:
  struct Replaced {
    Shape shape;
    StoredRun run;
  };

  /// One of LoRA's parameters.
  struct Part {
    Shape shape;
    std::string kind;  // such as lora_A
    std::string weight;
    Format format;  // of the weight
    std::int64_t columns;
    std::vector<AdaptedRows> places;
  };

  /// model.with may have changed the model since the adapter was checked against it.
  void require_fit(std::string const& stored, Shape const& shape) const {
    if (file_.shape(stored) == shape) return;
    throw InputError(
        file_.where(),
        fmt::format("the model needs {} in the shape {}. Make model.with agree with it.", stored,
                    to_string(shape)));
  }

  void add_lora_part(Graph const& graph, std::string const& name, Shape const& shape) {
    auto const module = module_of(module_of(name));
    auto const* const weight = find_parameter(graph, module + ".weight");
    if (weight == nullptr) return;
    Part part{shape,
              module_of(name).substr(module.size() + 1),
              module + ".weight",
              format_of(graph.tensors[weight->tensor].type),
              elements(graph.tensors[weight->tensor].type.shape) / weight->rows,
              file_.adapters_of(graph, *weight)};
    for (auto const& rows : part.places) {
      auto const width = rows.experts * file_.config().rank_of(rows.target);
      require_fit(rows.module + ".lora_A.weight", {width, part.columns});
      require_fit(rows.module + ".lora_B.weight", {rows.total, width});
    }
    if (!part.places.empty()) parts_[name] = std::move(part);
  }

  std::vector<float> values_of(Part const& part) const {
    std::vector<float> values(elements(part.shape));
    auto const each = std::ssize(values) / std::ssize(part.places);
    for (std::int64_t i = 0; i < std::ssize(part.places); ++i) {
      auto const& rows = part.places[i];
      auto const to = std::span(values).subspan(i * each, each);
      auto const rank = file_.config().rank_of(rows.target);
      if (part.kind == "lora_A") {
        file_.read(rows.module + ".lora_A.weight", rows.expert * rank * part.columns,
                   to.first(rank * part.columns));
      } else if (part.kind == "lora_B") {
        read_b(rows, rank, to);
      } else {
        read_magnitude(part, rows, to);
      }
    }
    return values;
  }

  void read_b(AdaptedRows const& rows, std::int64_t rank, std::span<float> to) const {
    std::vector<float> stored(rows.count * rank * rows.experts);
    file_.read(rows.module + ".lora_B.weight", rows.first * rank * rows.experts, stored);
    auto const own_rank = std::ssize(to) / rows.count;
    for (std::int64_t i = 0; i < rows.count * rank; ++i)
      to[i / rank * own_rank + i % rank] = stored[i * rows.experts + rows.expert];
  }

  /// PEFT holds each row's length, and Keel how far that is from the base's.
  void read_magnitude(Part const& part, AdaptedRows const& rows, std::span<float> to) const {
    file_.read(rows.module + ".lora_magnitude_vector", rows.first, to);
    auto const norms = row_norms(*this, part.weight, rows.count, part.format);
    for (std::int64_t row = 0; row < rows.count; ++row) to[row] -= norms[row];
  }

  AdapterFile file_;
  std::unique_ptr<TensorSource> base_;
  std::map<std::string, Replaced> replaced_;
  std::map<std::string, Part> parts_;
  mutable TransposedReader transposer_;
  mutable std::string loaded_;
  mutable std::vector<float> values_;
};

}  // namespace

std::unique_ptr<TensorSource> open_adapter_weights(std::filesystem::path const& adapter,
                                                   HubFolder const& base, Graph const& graph,
                                                   Value const& fresh) {
  return std::make_unique<WeightsWithAdapter>(adapter, base, graph, fresh);
}

}  // namespace keel
