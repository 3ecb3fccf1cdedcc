#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "graph/measures.hpp"
#include "graph/tokens.hpp"
#include "ops/inserted.hpp"
#include "plan/packing/counted_part.hpp"
#include "plan/packing/packing.hpp"

namespace keel {
namespace {

[[noreturn]] void refuse_stripes(MeshAxis const& axis, std::string const& obstacle) {
  throw InputError(axis.options["degree"].position(),
                   fmt::format("parallel.{} cannot deal tokens to {} ranks, since {}. Give those "
                               "ranks to parallel.tensor or parallel.data.",
                               axis.layout->name, axis.degree, obstacle));
}

bool reads_stripes(Node const& node) { return !node.op->mixer || node.op->mixer->read_stripes; }

void prepare_for_stripes(Job& job, int stripes) {
  GraphRewriter graph(job.graph, *job.catalog);
  for (auto& node : graph.take_nodes()) {
    if (node.op->mixer && reads_stripes(node)) node.op->mixer->read_stripes(graph, node, stripes);
    graph.keep(std::move(node));
  }
}

class Packer {
 public:
  Packer(Job& job, MeshLayout const& mesh_layout)
      : graph_(job.graph), rewriter_(graph_, *job.catalog) {
    packing_.skips = mesh_layout.stages == 1;
    packing_.rows = job.batching.all_ranks / job.batching.per_rank;
    for (int index = 0; index < std::ssize(job.mesh.axes); ++index) {
      auto const& axis = job.mesh.axes[index];
      if (axis.layout->splits_tokens) packing_.stripes *= axis.degree;
      if (index != mesh_layout.stage_axis && !axis.layout->splits_batch)
        packing_.grain *= axis.degree;
    }
    for (auto const& tensor : graph_.tensors) {
      if (has_tokens(tensor.type)) packing_.padded_length = tensor.type.shape[1];
      if (tensor.type.leading == 1) packing_.deals = false;
    }
    auto const examples = job.batching.per_rank;
    packing_.capacity =
        round_up(examples * packing_.padded_length, std::lcm(examples, packing_.grain));
  }

  Packing run(bool share_starts, std::vector<std::string>& notes) && {
    // Rules are asked before their tensors change shape.
    auto const counted = counted_part(graph_);
    std::vector<TokenBehaviour> behaviours;
    for (auto const& node : graph_.nodes) behaviours.push_back(token_behaviour(graph_, node));
    name_extents(counted);
    packing_.marks = marks_of(graph_);
    if (share_starts) {
      auto const obstacle =
          packing_.stripes > 1 ? "context ranks deal out the tokens" : obstacle_to_sharing(graph_);
      packing_.shares_starts = obstacle.empty();
      if (!obstacle.empty())
        notes.push_back("a start that rows share is computed for each, since " + obstacle);
    }
    for (auto& [name, type] : graph_.tensors) {
      if (!has_tokens(type)) continue;
      if (type.extent == Extent::tokens) type.extent = stored_extent();
      type.shape[0] = packing_.rows;
      type.shape[1] = packing_.capacity;
    }

    auto nodes = rewriter_.take_nodes();
    for (std::size_t index = 0; index < nodes.size(); ++index) {
      if (counted[index]) keep_to_counted(nodes[index]);
      add(std::move(nodes[index]), behaviours[index]);
    }
    for (auto const& input : graph_.inputs)
      packing_.input_extents.push_back(type(input.tensor).extent);
    return std::move(packing_);
  }

 private:
  using Table = Packing::Table;

  TensorType& type(TensorId tensor) { return graph_.tensors[tensor].type; }

  Extent stored_extent() const {
    return packing_.shares_starts ? Extent::distinct : Extent::tokens;
  }

  void name_extents(std::vector<bool> const& counted) {
    for (auto& tensor : graph_.tensors) {
      if (has_tokens(tensor.type)) tensor.type.extent = Extent::tokens;
    }
    for (std::size_t index = 0; index < counted.size(); ++index) {
      if (!counted[index]) continue;
      for (auto const output : graph_.nodes[index].outputs) type(output).extent = Extent::counted;
      for (auto const input : graph_.nodes[index].inputs) {
        if (type(input).dtype == DType::i32) type(input).extent = Extent::counted;
      }
    }
    for (auto const& mean : all_means(graph_)) {
      if (mean.count.marks >= 0 && type(mean.items).extent == Extent::counted)
        type(mean.count.marks).extent = Extent::counted;
    }
  }

  /// Adds the input when it is first asked for.
  TensorId table(Table which, std::string const& name, TensorType const& of_type) {
    auto const [entry, is_new] = packing_.tables.try_emplace(which, graph_.inputs.size());
    if (is_new) rewriter_.add_input({"packing/" + name, of_type});
    return graph_.inputs[entry->second].tensor;
  }

  TensorType for_each_token(Extent extent, Shape features = {}) const {
    features.insert(features.begin(), {packing_.rows, packing_.capacity});
    return {DType::i32, features, 2, extent};
  }

  /// The tokens of a tensor that a table names. Later readers get the same.
  TensorId taken(TensorId tensor, Node const& reader, Table which, std::string const& name,
                 Extent extent) {
    std::vector operands{tensor, table(which, name, for_each_token(extent))};
    if (type(tensor).extent == Extent::distinct) {
      auto const repeats =
          which == Table::counted ? Table::counted_repeats : Table::in_order_repeats;
      operands.push_back(table(repeats, name + "_repeats", for_each_token(extent, {2})));
    }
    auto const [entry, is_new] = taken_.try_emplace({tensor, which});
    if (is_new)
      entry->second =
          ops::taken_tokens(rewriter_, reader, rewriter_.name(tensor) + "/" + name, operands);
    return entry->second;
  }

  void keep_to_counted(Node& node) {
    for (auto& input : node.inputs) {
      if (has_tokens(type(input)) && type(input).extent != Extent::counted)
        input = taken(input, node, Table::counted, "counted", Extent::counted);
    }
  }

  void add(Node node, TokenBehaviour behaviour) {
    if (behaviour == TokenBehaviour::reduces && node.op->reducer->picks_first_token) {
      auto const first =
          table(Table::first, "first", {DType::i32, {type(node.outputs[0]).shape[0]}, 1});
      return ops::take_tokens(rewriter_, node, {node.inputs[0], first});
    }
    if (behaviour == TokenBehaviour::reduces && type(node.inputs[0]).extent == Extent::counted)
      node.inputs[0] = taken(node.inputs[0], node, Table::spread, "spread", Extent::tokens);
    bool const needs_all =
        behaviour == TokenBehaviour::mixes || behaviour == TokenBehaviour::reduces;
    if (needs_all && (packing_.shares_starts || (packing_.stripes > 1 && !reads_stripes(node))))
      return add_in_order(std::move(node));
    if (behaviour != TokenBehaviour::none && behaviour != TokenBehaviour::one_by_one) {
      auto const places =
          table(Table::places, "places", for_each_token(stored_extent(), {place_fields}));
      append_places(node, places, packing_.padded_length);
    }
    rewriter_.keep(std::move(node));
  }

  /// Gives a node all tokens in their order, and stores its results as the others are.
  void add_in_order(Node node) {
    for (auto& input : node.inputs) {
      if (type(input).extent == stored_extent())
        input = taken(input, node, Table::in_order, "in_order", Extent::tokens);
    }
    append_places(node,
                  table(Table::places_in_order, "places_in_order",
                        for_each_token(Extent::tokens, {place_fields})),
                  packing_.padded_length);
    auto restore = node;
    for (auto& output : node.outputs) {
      if (!has_tokens(type(output))) continue;
      graph_.tensors.push_back({rewriter_.name(output) + "/in_order", type(output)});
      output = static_cast<TensorId>(graph_.tensors.size()) - 1;
      type(output).extent = Extent::tokens;
    }
    rewriter_.keep(node);
    auto const stored = restore.outputs;
    for (std::size_t i = 0; i < stored.size(); ++i) {
      if (stored[i] == node.outputs[i]) continue;
      restore.name = rewriter_.name(stored[i]) + "/stored";
      restore.outputs = {stored[i]};
      auto const indices = table(Table::stored, "stored", for_each_token(type(stored[i]).extent));
      ops::take_tokens(rewriter_, restore, {node.outputs[i], indices});
    }
  }

  Graph& graph_;
  GraphRewriter rewriter_;
  Packing packing_;
  std::map<std::pair<TensorId, Table>, TensorId> taken_;
};

}  // namespace

MeshAxis const* token_axis(Mesh const& mesh) {
  MeshAxis const* found = nullptr;
  for (auto const& axis : mesh.axes) {
    if (!axis.layout->splits_tokens || axis.degree == 1) continue;
    if (found != nullptr) refuse_stripes(axis, "parallel." + found->layout->name + " does already");
    found = &axis;
  }
  return found;
}

std::optional<Packing> pack(Job& job, std::vector<ParameterPolicy> const& policies,
                            std::vector<std::string>& notes) {
  auto const& graph = job.graph;
  bool has_sequences = false;
  for (auto const& input : graph.inputs) {
    auto const& type = graph.tensors[input.tensor].type;
    has_sequences = has_sequences || (has_tokens(type) && type.shape[1] > 1);
  }
  // Whoever reads the logits of tokens finds them by their coordinates.
  bool const fetches_tokens =
      job.fetches_logits() && graph.logits >= 0 && has_tokens(graph.tensors[graph.logits].type);
  auto const* const striping = token_axis(job.mesh);
  bool const is_wanted = job.pack || job.batching.same_bits;
  if (striping == nullptr && (!is_wanted || !has_sequences || fetches_tokens)) return std::nullopt;
  if (striping != nullptr) prepare_for_stripes(job, striping->degree);

  auto const mesh_layout = arrange(job, policies);
  auto const obstacle = obstacle_to_packing(job, policies, mesh_layout);
  if (obstacle.empty()) return Packer(job, mesh_layout).run(job.share_starts, notes);
  if (striping != nullptr) refuse_stripes(*striping, obstacle);
  notes.push_back("examples are padded, not packed: " + obstacle);
  return std::nullopt;
}

}  // namespace keel
