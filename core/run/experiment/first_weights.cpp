#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/values.hpp"
#include "run/engine/checkpointing.hpp"
#include "run/experiment/objective_graph.hpp"
#include "store/adapter_import.hpp"
#include "store/fresh.hpp"
#include "store/hub_mapping.hpp"

namespace keel {
namespace {

/// A checkpoint's weights, but for those that are to be fresh.
class ChosenWeights : public TensorSource {
 public:
  ChosenWeights(std::unique_ptr<Checkpoint> checkpoint, ModelSource const& model,
                Graph const& graph, Value const& fresh)
      : checkpoint_(std::move(checkpoint)) {
    if (!model.definition["huggingface"].is_null()) mapping_.emplace(model.definition);
    auto unused = saved_parameters(checkpoint_->manifest());
    std::erase_if(unused, is_of_other_model);
    check_fresh(fresh, graph, unused);
    auto const trained_with = saved_model(*checkpoint_).transforms.options;
    for (auto const& parameter : graph.parameters) {
      auto const& tensor = graph.tensors[parameter.tensor];
      std::erase(unused, tensor.name);
      if (matches_any(fresh, tensor.name)) continue;
      auto const name = saved_name_of(tensor.name);
      auto const saved = checkpoint_->shape(name);
      bool const is_new =
          !parameter.transform.empty() && trained_with[parameter.transform].is_null();
      if (!saved && is_new) continue;
      if (saved != tensor.type.shape) {
        throw InputError(
            {checkpoint_->folder()},
            fmt::format("the model needs {} of shape {}, but the checkpoint has {}. {}",
                        tensor.name, to_string(tensor.type.shape),
                        saved ? to_string(*saved) : "none",
                        saved ? advice_on_shape() : advice_on_absence(tensor.name)));
      }
      names_[tensor.name] = name;
    }
    for (auto const& name : unused) {
      if (!mapping_ || !mapping_->is_optional(mapping_->stored_names(name).front()))
        check_left_out(fresh, name, {checkpoint_->folder()});
    }
  }

  std::optional<Shape> shape(std::string const& name) const override {
    return names_.contains(name) ? checkpoint_->shape(names_.at(name)) : std::nullopt;
  }

  void read(std::string const& name, std::int64_t first, std::span<float> to) const override {
    checkpoint_->read(names_.at(name), first, to);
  }

 private:
  /// A weight that the run had tied starts as the one that it was tied to.
  std::string saved_name_of(std::string const& parameter) const {
    if (!mapping_ || checkpoint_->shape(parameter)) return parameter;
    return mapping_->tied_original(parameter).value_or(parameter);
  }

  std::unique_ptr<Checkpoint> checkpoint_;
  std::optional<HubMapping> mapping_;
  std::map<std::string, std::string> names_;
};

}  // namespace

std::vector<std::string> not_stored(ModelSource const& model, std::vector<std::string> parameters) {
  if (model.hub) return not_stored(with_weights(model), std::move(parameters));
  Checkpoint const checkpoint(model.folder);
  std::erase_if(parameters, [&](auto const& name) { return checkpoint.shape(name).has_value(); });
  return parameters;
}

std::unique_ptr<TensorSource> open_weights(ModelSource const& model, Graph const& graph,
                                           Value const& fresh, World const& world) {
  if (!model.hub && model.run.empty()) check_fresh(fresh, graph);
  auto patterns = items_of(fresh);
  for (auto const& name : items_of(model.new_head)) patterns.push_back(name);
  auto const unloaded = Value::list(patterns);
  std::unique_ptr<TensorSource> weights;
  if (model.hub) {
    world.together([&] {
      auto const& hub = with_weights(model);
      weights = model.adapter.empty() ? open_hub_weights(hub, graph, unloaded)
                                      : open_adapter_weights(model.adapter, hub, graph, unloaded);
    });
  }
  if (model.run.empty()) return weights;
  auto checkpoint = newest_sound_checkpoint(model.run, world);
  if (!checkpoint) throw InputError({model.run}, "its checkpoints have gone");
  return std::make_unique<ChosenWeights>(std::move(checkpoint), model, graph, unloaded);
}

}  // namespace keel
