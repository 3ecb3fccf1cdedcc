#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/bindings.hpp"
#include "graph/op_node.hpp"

namespace keel {

/// Stands for an optional tensor that is left out.
constexpr TensorId absent = -1;

/// The tensors that a name stands for.
struct Wire {
  std::vector<TensorId> tensors;
  std::vector<std::string> names = {};  // of a block's outputs
};

class Scope;

/// What all scopes of one model share.
struct Loading {
  Catalog const& catalog;
  Bindings blocks;
  std::int64_t batch = 1;
  DType precision = DType::f32;
  Draft draft = {};
  Scope* top = nullptr;
  std::vector<std::string> pending = {};  // the nodes being built, outermost first
  std::set<std::string> checked_blocks = {};
  std::int64_t nodes = 0;
};

/// The nodes of the model's top level, or of one use of a block. A node is built when it is first
/// needed, so they may be written in any order.
class Scope {
 public:
  /// `names` must outlive it.
  Scope(Loading& loading, Value nodes, Surroundings place, Names const& names);

  void add_input(std::string const& name, Position const& where, TensorId tensor);
  void build_all();

  /// What a name, a choice of names or a list of those stands for.
  Wire wire(Value const& references);
  TensorId one_tensor(Value const& reference);

  /// Refuses a node that neither another node nor `others` names: it is most likely miswired.
  void refuse_unused(std::vector<std::string> others) const;

  /// The names by which a map of nodes may refer to others.
  static std::vector<std::string> mentions(Value const& nodes);

 private:
  struct Entry {
    Value definition;
    std::optional<Wire> wire = {};
    bool building = false;
  };
  struct Call;

  /// The longest name in this scope that `path` starts with, or nothing.
  std::string head_of(std::string path) const;
  Wire follow(Value const& reference);
  Wire part_of(std::string const& name, Value const& reference);
  Wire const& built(std::string const& name, Position const& where);
  Surroundings place_of(std::string const& name, Value const& definition) const;
  Wire build_op(Value const& definition, Surroundings place);
  Wire build_block(Value const& definition, Surroundings const& place);
  Wire repeat_block(Call call, Value const& settings);
  Wire apply_block(Call const& call);
  bool is_top() const { return loading_.top == this; }

  Loading& loading_;
  Value nodes_;
  Surroundings place_;
  Names const& names_;
  std::map<std::string, Entry> entries_;
};

}  // namespace keel
