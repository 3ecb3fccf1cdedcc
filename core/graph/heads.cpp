#include "graph/heads.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "graph/queries.hpp"
#include "graph/tokens.hpp"

namespace keel {
namespace {

/// Goes back over biases, scales and caps, to the product that widens the tokens; or gives -1.
int widening_node(Graph const& graph, std::vector<int> const& producers, TensorId wide) {
  auto const& shape = graph.tensors[wide].type.shape;
  auto const is_matrix = [&](TensorId input) {
    auto const& type = graph.tensors[input].type;
    return type.leading == 0 && type.shape.size() > 1;
  };
  for (int index = producers[wide]; index >= 0;) {
    auto const& inputs = graph.nodes[index].inputs;
    if (inputs.empty()) return -1;
    if (graph.tensors[inputs[0]].type.shape != shape || std::ranges::any_of(inputs, is_matrix)) {
      return index;
    }
    index = producers[inputs[0]];
  }
  return -1;
}

/// A reducer ends a head, and so does the node by which packing brings it all tokens.
bool leaves_head(Graph const& graph, Node const& reader, TensorId input) {
  return marks_of_reducer(reader) >= 0 ||
         graph.tensors[reader.outputs[0]].type.extent != graph.tensors[input].type.extent;
}

}  // namespace

std::vector<Head> find_heads(Graph const& graph) {
  auto const producers = producers_of(graph);
  std::set<int> products;
  for (auto const& node : graph.nodes) {
    if (node.op->loss.wide_scores) products.insert(widening_node(graph, producers, node.inputs[0]));
  }
  products.erase(-1);

  // A head is known by its first product, and takes in any later head that it meets.
  std::vector<int> head_of(graph.nodes.size(), -1);
  std::vector<bool> is_reduced(graph.nodes.size(), false);
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (products.contains(index)) head_of[index] = index;
    for (auto const input : graph.nodes[index].inputs) {
      auto const theirs = producers[input] < 0 ? -1 : head_of[producers[input]];
      if (theirs < 0 || theirs == head_of[index]) continue;
      if (leaves_head(graph, graph.nodes[index], input)) {
        is_reduced[producers[input]] = true;
        continue;
      }
      if (head_of[index] < 0) head_of[index] = theirs;
      auto const [first, later] = std::minmax({head_of[index], theirs});
      std::replace(head_of.begin(), head_of.end(), later, first);
    }
  }

  std::map<int, Head> by_product;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (head_of[index] < 0) continue;
    auto& head = by_product[head_of[index]];
    head.nodes.push_back(index);
    head.is_reduced = head.is_reduced || is_reduced[index];
    if (products.contains(index)) head.widened.push_back(graph.nodes[index].outputs[0]);
  }
  std::vector<Head> heads;
  heads.reserve(by_product.size());
  for (auto& entry : by_product) heads.push_back(std::move(entry.second));
  return heads;
}

}  // namespace keel
