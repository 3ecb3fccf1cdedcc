#include "store/transforms.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/suggest.hpp"
#include "base/values.hpp"
#include "spec/keys.hpp"
#include "store/hub_mapping.hpp"

namespace keel {
namespace {

using WeightsByTensor = std::map<TensorId, Parameter>;

std::vector<Chosen<TransformDef>> in_order(Transforms const& transforms, Catalog const& catalog) {
  std::vector<Chosen<TransformDef>> chosen;
  for (auto const& [name, options] : transforms.options.entries()) {
    if (!catalog.transforms.contains(name)) {
      throw InputError(
          fmt::format("this run was trained with model.{}, which no plugin here has. Give its "
                      "file with --plugin, or under `plugins` in a spec.",
                      name));
    }
    auto const& def = catalog.transforms.at(name);
    chosen.push_back({&def, resolve_transform(def, options)});
  }
  std::ranges::sort(chosen, {},
                    [](auto const& one) { return std::pair(one.def->order, one.def->name); });
  return chosen;
}

bool names_weight(std::string const& pattern, std::string const& weight) {
  return matches(pattern, weight) || matches(pattern + ".weight", weight);
}

/// A pattern may also be a name's last parts, as in PEFT.
bool is_other_name(std::string const& pattern, std::string const& weight,
                   std::optional<HubMapping> const& mapping) {
  std::vector names = {weight};
  if (mapping) {
    std::ranges::copy(mapping->stored_names(weight), std::back_inserter(names));
    names.push_back(mapping->loaded_name(weight));
    if (auto const fused = mapping->find_fused_experts(weight)) names.push_back(fused->name);
  }
  return std::ranges::any_of(names, [&](auto const& name) {
    return names_weight(pattern, name) || names_weight("*." + pattern, name);
  });
}

[[noreturn]] void refuse_pattern(Value const& pattern, std::string const& key,
                                 GraphRewriter const& rewriter) {
  auto const adaptable = rewriter.adaptable_weights();
  std::set<std::string> hints;
  for (auto const& node : rewriter.graph().nodes) {
    if (adaptable.contains(weight_of(node))) {
      hints.insert("*" + node.name.substr(node.name.rfind('.') + 1));
    } else if (weight_of(node) >= 0 && matches(pattern.text(), node.name)) {
      throw InputError(pattern.position(),
                       fmt::format("{}: {} uses {} as its weight, so an adapter could not be "
                                   "merged into it. Leave it out.",
                                   key, node.name, rewriter.name(weight_of(node))));
    }
  }
  throw InputError(pattern.position(),
                   fmt::format("{}: {} matches no linear.{}", key, describe(pattern),
                               suggest(pattern.text(), {hints.begin(), hints.end()})));
}

WeightsByTensor weights_named(Value const& patterns, std::string const& key,
                              GraphRewriter const& rewriter, Value const& definition) {
  auto const adaptable = rewriter.adaptable_weights();
  WeightsByTensor named;
  for (auto const& node : rewriter.graph().nodes) {
    auto const found = adaptable.find(weight_of(node));
    if (patterns.is_null() && node.layer >= 0 && found != adaptable.end()) named.insert(*found);
  }
  std::optional<HubMapping> mapping;
  if (!definition["huggingface"].is_null()) mapping.emplace(definition);
  for (auto const& pattern : items_of(patterns)) {
    auto const add_those = [&](auto const& is_named) {
      bool any = false;
      for (auto const& entry : adaptable) {
        if (!is_named(rewriter.name(entry.first))) continue;
        named.insert(entry);
        any = true;
      }
      return any;
    };
    if (!add_those([&](auto const& name) { return names_weight(pattern.text(), name); }) &&
        !add_those([&](auto const& name) { return is_other_name(pattern.text(), name, mapping); }))
      refuse_pattern(pattern, key, rewriter);
  }
  return named;
}

/// Checkpoints and random streams go by names, and the compiler by the order of nodes.
void check_rewritten(Graph const& graph, std::string const& transform) {
  auto const require = [&](bool holds, std::string const& name, char const* fault) {
    if (!holds) throw InputError(fmt::format("after model.{}, {} {}.", transform, name, fault));
  };
  std::set<std::string> tensors;
  for (auto const& tensor : graph.tensors)
    require(tensors.insert(tensor.name).second, tensor.name, "names two tensors");
  std::set<TensorId> made;
  for (auto const& input : graph.inputs) made.insert(input.tensor);
  for (auto const& parameter : graph.parameters) made.insert(parameter.tensor);
  for (auto const& node : graph.nodes) {
    for (auto const input : node.inputs)
      require(made.contains(input), node.name, "reads a tensor that no earlier node makes");
    for (auto const output : node.outputs)
      require(made.insert(output).second, node.name, "writes another node's output");
  }
}

void apply_transform(Graph& graph, Chosen<TransformDef> const& chosen, Value const& fresh,
                     Value const& definition, Catalog const& catalog) {
  auto const& name = chosen.def->name;
  GraphRewriter rewriter(graph, catalog);
  auto const known = std::ssize(graph.tensors);
  auto given = graph;  // the transform may ask once it has taken the nodes out
  auto const named_by = [&](std::string const& option) {
    auto const key = fmt::format("model.{}.{}", name, option);
    auto const patterns = chosen.def->takes_plain_value ? Value() : chosen.options[option];
    auto weights = weights_named(patterns, key, GraphRewriter(given, catalog), definition);
    if (!weights.empty()) return weights;
    throw InputError(chosen.options.key_position(),
                     fmt::format("model.{} has no linear to adapt. Name some in {}.", name, key));
  };
  auto const is_fresh = [&](Parameter const& parameter) {
    return matches_any(fresh, rewriter.name(parameter.tensor));
  };
  chosen.def->apply(rewriter, {chosen.options, named_by, is_fresh});
  for (auto& parameter : graph.parameters) {
    if (parameter.tensor >= known) parameter.transform = name;
  }
  check_rewritten(graph, name);
}

/// Weights with one transform merged, over those with all later ones merged.
class MergedWeights : public TensorSource {
 public:
  MergedWeights(Chosen<TransformDef> chosen, Graph const& given) : chosen_(std::move(chosen)) {
    for (auto const& parameter : given.parameters)
      rows_[given.tensors[parameter.tensor].name] = parameter.rows;
  }

  void put_over(std::unique_ptr<TensorSource> later) { later_ = std::move(later); }

  std::optional<Shape> shape(std::string const& name) const override { return later_->shape(name); }

  void read(std::string const& name, std::int64_t first, std::span<float> to) const override {
    auto const columns = elements(shape(name).value_or(Shape())) / rows_.at(name);
    if (name != merging_) {
      auto const trained = [&](std::string const& added) { return read_whole(*later_, added); };
      merge_ = chosen_.def->merge({chosen_.options, name, rows_.at(name), columns, trained});
      merging_ = name;
    }
    if (!merge_) return later_->read(name, first, to);
    auto const first_row = first / columns;
    auto const rows = (first + std::ssize(to) + columns - 1) / columns - first_row;
    std::vector<float> values(rows * columns);
    later_->read(name, first_row * columns, values);
    for (std::int64_t row = 0; row < rows; ++row)
      merge_(first_row + row, std::span(values).subspan(row * columns, columns));
    std::copy_n(values.begin() + first % columns, to.size(), to.begin());
  }

 private:
  Chosen<TransformDef> chosen_;
  std::map<std::string, std::int64_t> rows_;
  std::unique_ptr<TensorSource> later_;
  mutable std::string merging_;
  mutable RowMerge merge_;
};

class BorrowedWeights : public TensorSource {
 public:
  explicit BorrowedWeights(TensorSource const& weights) : weights_(weights) {}
  std::optional<Shape> shape(std::string const& name) const override {
    return weights_.shape(name);
  }
  void read(std::string const& name, std::int64_t first, std::span<float> to) const override {
    weights_.read(name, first, to);
  }

 private:
  TensorSource const& weights_;
};

}  // namespace

Graph transformed(Graph graph, Transforms const& transforms, Value const& definition,
                  Catalog const& catalog) {
  for (auto const& chosen : in_order(transforms, catalog))
    apply_transform(graph, chosen, transforms.fresh, definition, catalog);
  return graph;
}

bool has_adapters(Graph const& graph) {
  auto const is_added = [](Parameter const& one) { return !one.transform.empty() && !one.frozen; };
  return std::ranges::any_of(graph.parameters, is_added) &&
         std::ranges::any_of(graph.parameters, &Parameter::frozen);
}

std::unique_ptr<TensorSource> merged_weights(TensorSource const& weights, Graph graph,
                                             Transforms const& transforms, Value const& definition,
                                             Catalog const& catalog) {
  std::vector<std::unique_ptr<MergedWeights>> merges;
  for (auto const& chosen : in_order(transforms, catalog)) {
    if (!chosen.def->merge) {
      throw InputError(
          fmt::format("model.{} cannot be merged into the model's weights, since its plugin has no "
                      "`merge`, and an export would be another model. Use the run folder itself.",
                      chosen.def->name));
    }
    merges.push_back(std::make_unique<MergedWeights>(chosen, graph));
    apply_transform(graph, chosen, transforms.fresh, definition, catalog);
  }
  require_parameters(weights, graph);
  std::unique_ptr<TensorSource> merged = std::make_unique<BorrowedWeights>(weights);
  for (; !merges.empty(); merges.pop_back()) {
    merges.back()->put_over(std::move(merged));
    merged = std::move(merges.back());
  }
  return merged;
}

void require_parameters(TensorSource const& weights, Graph const& graph) {
  for (auto const& parameter : graph.parameters) {
    auto const& [name, type] = graph.tensors[parameter.tensor];
    if (weights.shape(name) == type.shape) continue;
    throw InputError(
        fmt::format("the checkpoint has no {} of shape {}.", name, to_string(type.shape)));
  }
}

std::vector<float> read_whole(TensorSource const& weights, std::string const& name) {
  auto const shape = weights.shape(name);
  std::vector<float> values(shape ? elements(*shape) : 0);
  if (shape) weights.read(name, 0, values);
  return values;
}

}  // namespace keel
