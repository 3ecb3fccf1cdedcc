#include "graph/scope.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggest.hpp"
#include "base/values.hpp"
#include "graph/syntax.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

constexpr std::int64_t most_nodes = 100'000;
constexpr std::size_t most_levels = 200;
constexpr std::size_t most_tensors = 1024;
constexpr std::size_t most_tags = 32;
constexpr std::size_t longest_path = 1000;

Options const block_keys = {{"in"},
                            {"with"},
                            {"require"},
                            {"tag"},
                            {.name = "nodes", .required = true},
                            {.name = "out", .required = true}};
Options const block_node_keys = {
    {"block"},
    {"in"},
    {"with"},
    {"if"},
    {"tag"},
    {"init"},
    {.name = "repeat", .type = OptionType::integer, .min = 0, .max = most_nodes},
    {"shared", OptionType::boolean}};

std::string join_path(std::string const& outer, std::string const& name) {
  return outer.empty() ? name : outer + "." + name;
}

void count_nodes(Loading& loading, std::int64_t nodes, Position const& where) {
  loading.nodes += nodes;
  if (loading.nodes <= most_nodes) return;
  throw InputError(
      where, fmt::format("with its blocks expanded, the model is beyond the limit of {} nodes.",
                         most_nodes));
}

void add_tags(std::vector<std::string>& tags, Value const& setting, Names const& names) {
  for (auto const& item : items_of(setting)) {
    bool const is_choice =
        item.kind() == Kind::text && item.text().find(" if ") != std::string::npos;
    auto const tag = is_choice ? evaluate_reference(item, names) : item;
    if (tag.is_null()) continue;
    check_name(tag.text(), tag.position(), "tag");
    if (std::count(tags.begin(), tags.end(), tag.text()) == 0) tags.push_back(tag.text());
    if (tags.size() > most_tags)
      throw InputError(tag.position(),
                       fmt::format("this is beyond the limit of {} tags on a node.", most_tags));
  }
}

bool is_left_out(Value const& definition, Names const& names) {
  return !definition["if"].is_null() && !is_true(evaluate(definition["if"], names));
}

/// What a node that is left out stands for: its first inputs, under the names of its outputs.
Wire passed_on(std::vector<TensorId> inputs, Value const& out) {
  Wire wire{std::move(inputs),
            out.kind() == Kind::map ? keys_of(out.entries()) : std::vector<std::string>()};
  if (out.kind() == Kind::list) {
    for (auto const& item : out.items())
      wire.names.push_back(item.kind() == Kind::text ? item.text() : "");
  }
  wire.tensors.resize(std::max<std::size_t>(wire.names.size(), 1), absent);
  return wire;
}

void append_mentions(Value const& definition, std::vector<std::string>& names) {
  static std::set<std::string> const no_references = {"op", "block",  "tag",    "split", "init",
                                                      "if", "repeat", "shared", "with"};
  if (definition.kind() != Kind::map) return;
  for (auto const& [key, value] : definition.entries()) {
    if (no_references.contains(key)) continue;
    for (auto& name : names_in(value)) names.push_back(std::move(name));
  }
}

}  // namespace

/// One application of a block.
struct Scope::Call {
  std::string name;
  Value block;
  Value definition;  // of the node that applies it
  Surroundings place;
  std::vector<TensorId> inputs;
  std::optional<Value> index;
};

Scope::Scope(Loading& loading, Value nodes, Surroundings place, Names const& names)
    : loading_(loading), nodes_(std::move(nodes)), place_(std::move(place)), names_(names) {
  count_nodes(loading, std::ssize(entries_of(nodes_, "nodes")), nodes_.key_position());
  for (auto const& [name, definition] : nodes_.entries()) {
    check_name(name, definition.key_position(), "node");
    entries_.emplace(name, Entry{definition});
  }
}

void Scope::add_input(std::string const& name, Position const& where, TensorId tensor) {
  check_name(name, where, "input");
  if (entries_.emplace(name, Entry{{}, Wire{{tensor}}}).second) return;
  throw InputError(
      where,
      fmt::format("'{}' names this input and also a node or another input. Rename one.", name));
}

void Scope::build_all() {
  for (auto const& [name, definition] : nodes_.entries()) built(name, definition.key_position());
}

// References

std::string Scope::head_of(std::string path) const {
  while (!path.empty() && !entries_.contains(path)) {
    auto const dot = path.rfind('.');
    path.resize(dot == std::string::npos ? 0 : dot);
  }
  return path;
}

Wire Scope::wire(Value const& references) {
  Wire all;
  for (auto const& item : items_of(evaluate_reference(references, names_))) {
    auto const part = item.is_null() ? Wire{{absent}} : follow(item);
    all.tensors.insert(all.tensors.end(), part.tensors.begin(), part.tensors.end());
    if (all.tensors.size() > most_tensors) {
      throw InputError(
          item.position(),
          fmt::format("this is beyond the limit of {} tensors in one list.", most_tensors));
    }
    all.names.resize(all.tensors.size());
    if (part.tensors.size() == 1 && !item.is_null()) all.names.back() = item.text();
  }
  return all;
}

TensorId Scope::one_tensor(Value const& reference) {
  auto const tensors = wire(reference).tensors;
  if (tensors.size() > 1) {
    throw InputError(reference.position(),
                     fmt::format("{} stands for {} tensors. Name one, as in NODE.0.",
                                 describe(reference), tensors.size()));
  }
  return tensors.empty() ? absent : tensors.front();
}

Wire Scope::follow(Value const& reference) {
  if (reference.kind() != Kind::text) {
    throw InputError(
        reference.position(),
        fmt::format("expected the name of a node or an input, not {}.", describe(reference)));
  }
  for (auto* scope : {this, loading_.top}) {
    auto const head = scope->head_of(reference.text());
    if (!head.empty()) return scope->part_of(head, reference);
  }
  auto known = keys_of(entries_);
  auto advice = did_you_mean(reference.text(), known);
  if (advice.empty()) advice = did_you_mean(reference.text(), keys_of(loading_.top->entries_));
  throw InputError(reference.position(),
                   fmt::format("unknown node or input {}.{}", describe(reference),
                               advice.empty() ? suggest(reference.text(), known) : advice));
}

Wire Scope::part_of(std::string const& name, Value const& reference) {
  auto const& whole = built(name, reference.position());
  if (reference.text() == name) return whole;
  auto const part = reference.text().substr(name.size() + 1);
  std::vector<std::string> known;
  for (std::size_t i = 0; i < whole.tensors.size(); ++i) {
    bool const has_name = i < whole.names.size() && !whole.names[i].empty();
    if (part == std::to_string(i) || (has_name && part == whole.names[i]))
      return {{whole.tensors[i]}};
    known.push_back(has_name ? whole.names[i] : std::to_string(i));
  }
  auto& draft = loading_.draft;
  auto const prefix = join_path(place_.parameter_path, name) + ".";
  if (auto const* parameter = draft.parameter_named(prefix + part)) return {{parameter->tensor}};
  for (auto const& parameter : draft.graph.parameters) {
    auto const& path = draft.graph.tensors[parameter.tensor].name;
    if (path.starts_with(prefix)) known.push_back(path.substr(prefix.size()));
  }
  throw InputError(reference.position(), fmt::format("{} has no output or parameter {}.{}", name,
                                                     describe(part), suggest(part, known)));
}

std::vector<std::string> Scope::mentions(Value const& nodes) {
  std::vector<std::string> names;
  if (nodes.kind() != Kind::map) return names;
  for (auto const& entry : nodes.entries()) append_mentions(entry.second, names);
  return names;
}

void Scope::refuse_unused(std::vector<std::string> others) const {
  std::set<std::string> used;
  for (auto& name : others) used.insert(head_of(std::move(name)));
  for (auto const& [name, definition] : nodes_.entries()) {
    std::vector<std::string> names;
    append_mentions(definition, names);
    for (auto& other : names) {
      if (auto head = head_of(std::move(other)); head != name) used.insert(std::move(head));
    }
  }
  for (auto const& [name, definition] : nodes_.entries()) {
    // A base may have nodes for settings that a file which extends it has no use for.
    if (used.contains(name) || (definition.kind() == Kind::map && has_key(definition, "if")))
      continue;
    throw InputError(definition.key_position(),
                     fmt::format("nothing uses the node '{}'. Connect it, or remove it.", name));
  }
}

// Building

Wire const& Scope::built(std::string const& name, Position const& where) {
  auto& entry = entries_.at(name);
  if (entry.wire) return *entry.wire;
  auto& pending = loading_.pending;
  auto const path = join_path(place_.path, name);
  if (entry.building) {
    std::string cycle;
    for (auto link = std::find(pending.begin(), pending.end(), path); link != pending.end(); ++link)
      cycle += *link + " -> ";
    throw InputError(
        where, fmt::format("these nodes form a cycle, each needing the next: {}{}.", cycle, path));
  }
  if (pending.size() == most_levels) {
    throw InputError(where, fmt::format("blocks, and nodes that need later ones, nest beyond the "
                                        "limit of {} levels. Does a block contain itself?",
                                        most_levels));
  }
  auto const& definition = entry.definition;
  if (definition.kind() != Kind::map ||
      definition["op"].is_null() == definition["block"].is_null()) {
    throw InputError(definition.key_position(),
                     fmt::format("node '{}' must be a map with either `op` or `block`.", name));
  }
  entry.building = true;
  pending.push_back(path);
  auto const place = place_of(name, definition);
  auto wire =
      definition["op"].is_null() ? build_block(definition, place) : build_op(definition, place);
  pending.pop_back();
  return entry.wire.emplace(std::move(wire));
}

Surroundings Scope::place_of(std::string const& name, Value const& definition) const {
  auto place = place_;
  place.path = join_path(place.path, name);
  place.parameter_path = join_path(place.parameter_path, name);
  if (place.path.size() > longest_path) {
    throw InputError(
        definition.key_position(),
        fmt::format(
            "this node's path is beyond the limit of {} characters. Does a block contain itself?",
            longest_path));
  }
  add_tags(place.tags, definition["tag"], names_);
  return place;
}

Wire Scope::build_op(Value const& definition, Surroundings place) {
  auto inputs = wire(definition["in"]).tensors;
  if (is_left_out(definition, names_)) return passed_on(inputs, {});
  while (!inputs.empty() && inputs.back() == absent) inputs.pop_back();
  if (std::count(inputs.begin(), inputs.end(), absent) > 0) {
    throw InputError(
        definition["in"].position(),
        fmt::format("an input of {} is left out, but only its last ones may be.", place.path));
  }
  auto const tensor_named = [&](Value const& reference) {
    auto const tensor = one_tensor(reference);
    if (tensor == absent)
      throw InputError(reference.position(),
                       fmt::format("{} is left out of the model.", describe(reference)));
    return tensor;
  };
  auto& draft = loading_.draft;
  if (is_top()) place.unit = draft.open_unit(place.path, false);
  auto outputs = add_op_node(draft, {definition, place, inputs, tensor_named},
                             {loading_.catalog, names_, loading_.batch, loading_.precision});
  if (is_top()) draft.close_unit(place.unit);
  return {std::move(outputs)};
}

Wire Scope::build_block(Value const& definition, Surroundings const& place) {
  auto const name = evaluate_word(definition["block"], names_);
  auto const found = loading_.blocks.find(name.text());
  if (found == loading_.blocks.end()) {
    throw InputError(name.position(), fmt::format("unknown block {}.{}", describe(name),
                                                  suggest(name.text(), keys_of(loading_.blocks))));
  }
  Call call{found->first,
            resolve(block_keys, found->second, "blocks." + found->first),
            definition,
            place,
            wire(definition["in"]).tensors,
            names_.find("index")};
  if (is_left_out(definition, names_)) return passed_on(call.inputs, call.block["out"]);

  auto settings = definition;
  for (auto const* key : {"repeat", "shared"})
    settings = settings.with(key, evaluate(definition[key], names_));
  settings = resolve(block_node_keys, settings, place.path);
  if (auto const wanted = items_of(call.block["in"]).size(); wanted != call.inputs.size()) {
    throw InputError(definition.key_position(),
                     fmt::format("{}: block '{}' takes {} input{}, but `in` gives {}.", place.path,
                                 call.name, wanted, wanted == 1 ? "" : "s", call.inputs.size()));
  }
  if (!definition["init"].is_null()) call.place.init = read_init(definition["init"], names_);
  if (!settings["repeat"].is_null()) return repeat_block(std::move(call), settings);
  if (settings["shared"] == true) {
    throw InputError(
        settings["shared"].position(),
        "`shared` needs `repeat`. To share one weight, name it, as in `weight: NODE.weight`.");
  }
  return apply_block(call);
}

Wire Scope::repeat_block(Call call, Value const& settings) {
  auto const place = call.place;
  auto result = passed_on(call.inputs, call.block["out"]);
  for (std::int64_t index = 0; index < settings["repeat"].integer(); ++index) {
    call.index = index;
    call.place.path = join_path(place.path, std::to_string(index));
    if (settings["shared"] != true)
      call.place.parameter_path = join_path(place.parameter_path, std::to_string(index));
    result = apply_block(call);
    if (result.tensors.size() > call.inputs.size()) {
      throw InputError(call.definition["repeat"].key_position(),
                       fmt::format("block '{}' cannot be repeated: its outputs become its first "
                                   "inputs, but it has {} outputs and {} inputs.",
                                   call.name, result.tensors.size(), call.inputs.size()));
    }
    std::copy(result.tensors.begin(), result.tensors.end(), call.inputs.begin());
  }
  return result;
}

Wire Scope::apply_block(Call const& call) {
  count_nodes(loading_, 1 + std::ssize(entries_of(call.block["with"], "with")),
              call.definition.key_position());
  Bindings repetition;
  if (call.index) repetition.emplace("index", *call.index);
  auto const caller = names_of(repetition, names_);
  auto const outer = names_of(repetition, loading_.top->names_);
  auto const bindings = bind_section(call.block["with"], call.definition["with"], &caller, outer,
                                     call.place.path + ".with");
  auto const names = names_of(bindings, outer);
  check_requirements(call.block["require"], names);

  auto place = call.place;
  add_tags(place.tags, call.block["tag"], names);
  if (is_top()) place.unit = loading_.draft.open_unit(place.path, true);
  Scope inner(loading_, call.block["nodes"], place, names);
  auto input = call.inputs.begin();
  for (auto const& name : items_of(call.block["in"]))
    inner.add_input(name.text(), name.position(), *input++);
  inner.build_all();

  auto const& out = call.block["out"];
  Wire outputs;
  if (out.kind() == Kind::map) {
    outputs.names = keys_of(out.entries());
    for (auto const& entry : out.entries())
      outputs.tensors.push_back(inner.one_tensor(entry.second));
  } else {
    outputs = inner.wire(out);
  }
  if (loading_.checked_blocks.insert(call.name).second) inner.refuse_unused(names_in(out));
  if (is_top()) loading_.draft.close_unit(place.unit);
  return outputs;
}

}  // namespace keel
