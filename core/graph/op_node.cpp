#include "graph/op_node.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/suggest.hpp"
#include "base/values.hpp"
#include "graph/bindings.hpp"
#include "spec/keys.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

/// An error that has its position already, on its way out through an op's rules.
class LocatedError : public InputError {
 public:
  explicit LocatedError(InputError const& error) : InputError(error) {}
};

template <class Work>
auto located(Work const& work) {
  try {
    return work();
  } catch (InputError const& error) {
    throw LocatedError(error);
  }
}

bool is_init_kind(std::string const& key) {
  return key == "normal" || key == "uniform" || key == "constant";
}

OpDef const& find_op(OpNode const& node, OpContext const& context) {
  auto const name = evaluate_word(node.definition["op"], context.names);
  auto const& ops = context.catalog.ops;
  auto const found = name.kind() == Kind::text ? ops.find(name.text()) : ops.end();
  if (found != ops.end() && !found->second.summary.empty()) return found->second;
  std::vector<std::string> known;
  for (auto const& [other, op] : ops) {
    if (!op.summary.empty()) known.push_back(other);
  }
  auto advice = name.kind() == Kind::text ? did_you_mean(name.text(), known) : "";
  if (advice.empty())
    advice =
        " `keel plugins` lists the ops. A plugin's file goes under the spec's `plugins`, or after "
        "--plugin.";
  if (found != ops.end()) advice = " It has no summary, so only other ops may use it.";
  throw InputError(name.position(),
                   fmt::format("unknown op {} in {}.{}", describe(name), node.place.path, advice));
}

Value evaluate_option(Option const& option, Value const& setting, OpContext const& context) {
  switch (option.type) {
    case OptionType::text: return evaluate_word(setting, context.names);
    case OptionType::any:
    case OptionType::texts:
    case OptionType::boolean: return evaluate_setting(setting, context.names);
    case OptionType::bytes:
    case OptionType::duration: return setting;
    case OptionType::integers: {
      // Only a shape may use `batch`: anything else would make results depend on the micro-batch.
      Bindings const batch = {{"batch", context.batch}};
      return evaluate(setting, names_of(batch, context.names));
    }
    default: return evaluate(setting, context.names);
  }
}

Value read_attrs(OpDef const& op, OpNode const& node, OpContext const& context) {
  auto given = node.definition;
  for (auto const& option : op.options) {
    if (given[option.name].is_null()) continue;
    given = given.with(option.name, evaluate_option(option, given[option.name], context));
  }
  auto const core = op_node_keys();
  auto entries = resolve(joined(op.options, core), given, node.place.path).entries();
  std::erase_if(entries, [&](auto const& entry) {
    return std::ranges::any_of(core, [&](auto const& key) { return key.name == entry.first; });
  });
  return Value::map(std::move(entries));
}

class Builder : public NodeBuilder {
 public:
  Builder(Draft& draft, OpNode const& node, OpContext const& context)
      : draft_(draft),
        node_(node),
        context_(context),
        op_(find_op(node, context)),
        attrs_(read_attrs(op_, node, context)),
        split_(evaluate_word(node.definition["split"], context.names)),
        precision_(is_true(evaluate(node.definition["in_fp32"], context.names))
                       ? DType::f32
                       : context.precision) {}

  std::vector<TensorId> build() {
    std::vector<TensorId> outputs;
    try {
      check_input_count();
      outputs = op_.build ? op_.build(*this) : emit(op_.name, node_.inputs, attrs_);
      name_nodes();
    } catch (LocatedError const&) {
      throw;
    } catch (InputError const& error) {
      throw InputError(node_.definition.key_position(),
                       fmt::format("{} ({}): {}", node_.place.path, op_.name, error.what()));
    }
    check_split_was_used();
    check_init_was_used();
    return outputs;
  }

  std::vector<TensorId> const& inputs() const override { return node_.inputs; }
  Value const& attrs() const override { return attrs_; }
  TensorType type(TensorId tensor) const override { return draft_.graph.tensors.at(tensor).type; }
  DType precision() const override { return precision_; }

  TensorId parameter(ParameterSpec const& spec) override {
    auto const& named = attrs_[spec.name];
    auto const tensor = named.kind() == Kind::text
                            ? located([&] { return node_.tensor_named(named); })
                            : own_parameter(spec);
    for (auto const& hint : spec.split_hints) splits_.insert(hint.first);
    auto* parameter = draft_.parameter_named(draft_.graph.tensors[tensor].name);
    auto const hint =
        split_.kind() == Kind::text ? spec.split_hints.find(split_.text()) : spec.split_hints.end();
    // A tied weight keeps the hint of the first node that gives one.
    if (parameter != nullptr && parameter->split_hint < 0 && hint != spec.split_hints.end() &&
        hint->second < std::ssize(type(tensor).shape)) {
      parameter->split_hint = hint->second;
    }
    return tensor;
  }

  std::vector<TensorId> emit(std::string const& op, std::vector<TensorId> inputs,
                             Value attrs) override {
    auto const found = context_.catalog.ops.find(op);
    if (found == context_.catalog.ops.end())
      throw InputError(fmt::format("it needs the op '{}', which is not loaded.", op));
    OpSite site{.attrs = std::move(attrs)};
    for (auto const input : inputs) site.inputs.push_back(type(input));
    emitted_.push_back(draft_.add_node({.op = &found->second,
                                        .attrs = with_named_operands(found->second, site),
                                        .inputs = std::move(inputs),
                                        .tags = node_.place.tags,
                                        .unit = node_.place.unit}));
    return draft_.graph.nodes.back().outputs;
  }

 private:
  void check_input_count() const {
    auto const count = std::ssize(node_.inputs);
    if (count >= op_.min_inputs && count <= op_.max_inputs) return;
    auto const wanted = op_.min_inputs == op_.max_inputs
                            ? std::to_string(op_.min_inputs)
                            : fmt::format("{} to {}", op_.min_inputs, op_.max_inputs);
    throw InputError(fmt::format("it takes {} input{}, but `in` gives {}.", wanted,
                                 op_.max_inputs == 1 ? "" : "s", count));
  }

  TensorId own_parameter(ParameterSpec const& spec) {
    auto const name = node_.place.parameter_path + "." + spec.name;
    TensorType const wanted{precision(), spec.shape, 0};
    auto const init = located([&] { return init_for(spec); });
    parameters_.push_back(spec.name);
    auto const* shared =
        node_.place.parameter_path != node_.place.path ? draft_.parameter_named(name) : nullptr;
    if (shared != nullptr && type(shared->tensor) != wanted) {
      throw InputError(
          fmt::format("the repetitions share {}, but it is {} in one and {} in another.", name,
                      to_string(type(shared->tensor).shape), to_string(spec.shape)));
    }
    if (shared != nullptr) return shared->tensor;
    auto& parameter = draft_.add_parameter(name, wanted);
    parameter.role = spec.role;
    parameter.init = init;
    parameter.even_dims = spec.even_dims;
    parameter.experts = spec.experts;
    parameter.active_experts = spec.active_experts;
    parameter.rows = rows_of(spec);
    return parameter.tensor;
  }

  /// A weight whose last dimensions are the first input's features has those as its columns.
  std::int64_t rows_of(ParameterSpec const& spec) const {
    if (spec.shape.size() < 2) return 1;
    auto rows = spec.shape;
    std::size_t column_dims = 1;
    if (spec.role == Role::matrix && spec.experts == 0 && !node_.inputs.empty()) {
      auto const x = type(node_.inputs.front());
      auto const features = x.shape.size() - x.leading;
      if (features < rows.size() &&
          std::equal(x.shape.rbegin(), x.shape.rend() - x.leading, rows.rbegin()))
        column_dims = features;
    }
    rows.resize(rows.size() - column_dims);
    return elements(rows);
  }

  /// Whether `init` is one filling rather than a map from parameters to fillings.
  bool has_plain_init() const {
    auto const& init = node_.definition["init"];
    return !init.is_null() && (init.kind() != Kind::map || init.entries().empty() ||
                               is_init_kind(init.entries().front().first));
  }

  Init init_for(ParameterSpec const& spec) const {
    auto const& init = node_.definition["init"];
    bool const follows_model = spec.init.kind == Init::Kind::model;
    if (has_plain_init()) {
      if (follows_model || parameters_.empty()) return read_init(init, context_.names);
    } else if (!init[spec.name].is_null()) {
      return read_init(init[spec.name], context_.names);
    }
    return follows_model ? node_.place.init : spec.init;
  }

  /// The node of the op that the file names gets the plain path, so that its random stream does not
  /// depend on the casts around it.
  void name_nodes() {
    if (emitted_.empty()) return;
    auto main = emitted_.back();
    for (auto const index : emitted_) {
      if (draft_.graph.nodes[index].op == &op_) main = index;
    }
    std::map<std::string, int> uses;
    for (auto const index : emitted_) {
      auto const& op = draft_.graph.nodes[index].op->name;
      auto name = node_.place.path;
      if (index != main) name += "/" + op;
      if (index != main && ++uses[op] > 1) name += fmt::format("#{}", uses[op]);
      draft_.name_node(index, name);
    }
  }

  void check_split_was_used() const {
    if (split_.is_null() || (split_.kind() == Kind::text && splits_.contains(split_.text())))
      return;
    auto const advice =
        splits_.empty() ? " Remove it." : " Use " + listing({splits_.begin(), splits_.end()}) + ".";
    throw InputError(split_.position(),
                     fmt::format("{} ({}) cannot have split {}.{}", node_.place.path, op_.name,
                                 describe(split_), advice));
  }

  void check_init_was_used() const {
    auto const& init = node_.definition["init"];
    if (init.is_null()) return;
    if (parameters_.empty()) {
      throw InputError(init.key_position(),
                       fmt::format("{} ({}) has no parameter of its own to fill. Remove `init`.",
                                   node_.place.path, op_.name));
    }
    if (has_plain_init()) return;
    auto known = parameters_;
    known.insert(known.end(), {"normal", "uniform", "constant"});
    for (auto const& [key, value] : init.entries()) {
      // An optional parameter, such as a bias, may be switched off.
      if (std::ranges::count(parameters_, key) > 0 || attrs_[key] == false) continue;
      throw InputError(value.key_position(),
                       fmt::format("unknown key {} in {}.init.{}", describe(key), node_.place.path,
                                   suggest(key, known)));
    }
  }

  Draft& draft_;
  OpNode const& node_;
  OpContext const& context_;
  OpDef const& op_;
  Value attrs_;
  Value split_;
  DType precision_;
  std::vector<std::size_t> emitted_;
  std::vector<std::string> parameters_;
  std::set<std::string> splits_;  // the values of `split` that its parameters know
};

}  // namespace

Value with_named_operands(OpDef const& op, OpSite const& site) {
  auto attrs = site.attrs;
  if (!optional_operands(attrs).empty()) return attrs;
  std::vector<std::string> names;
  auto left = std::ssize(site.inputs);
  for (auto known = op.optional_inputs.rbegin(); known != op.optional_inputs.rend(); ++known) {
    if (left <= op.min_inputs || site.inputs[left - 1].dtype != known->dtype) continue;
    names.insert(names.begin(), known->name);
    --left;
  }
  for (auto const& name : names) attrs = with_operand(attrs, name);
  return attrs;
}

std::vector<TensorId> add_op_node(Draft& draft, OpNode const& node, OpContext const& context) {
  return Builder(draft, node, context).build();
}

Init read_init(Value const& setting, Names const& names) {
  static Options const keys = {{.name = "normal", .type = OptionType::number, .min = 0},
                               {.name = "uniform", .type = OptionType::number, .min = 0},
                               {.name = "constant", .type = OptionType::number}};
  auto const given =
      setting.kind() == Kind::map ? resolve(keys, evaluate(setting, names), "init") : Value();
  if (given.entries().size() != 1) {
    throw InputError(setting.position(),
                     "init must be one of {normal: STD}, {uniform: BOUND} and {constant: VALUE}.");
  }
  auto const& [kind, value] = given.entries().front();
  if (kind == "constant") return {Init::Kind::constant, value.number()};
  return {kind == "normal" ? Init::Kind::normal : Init::Kind::uniform, value.number()};
}

}  // namespace keel
