#include <fmt/core.h>

#include <keel/places.hpp>

#include "ops/rules.hpp"
#include "ops/scratch.hpp"

namespace keel::ops {
namespace {

Ids build_table(NodeBuilder& node, std::string const& name,
                std::map<std::string, int> const& hints) {
  auto const& attrs = node.attrs();
  Shape shape;
  if (!attrs["rows"].is_null() && !attrs["features"].is_null()) {
    shape = {attrs["rows"].integer(), attrs["features"].integer()};
  } else if (attrs["weight"].is_null() || !attrs["rows"].is_null() ||
             !attrs["features"].is_null()) {
    throw InputError(name + " needs both 'rows' and 'features', or a 'weight' to share.");
  }
  auto const table = weight(
      node, {.name = "weight", .shape = shape, .role = Role::embedding, .split_hints = hints});
  return node.emit(name, {node.inputs()[0], table}, attrs);
}

Types infer_embedding(OpSite const& site) {
  auto const& ids = site.inputs[0];
  auto const& table = site.inputs[1];
  require_int(ids, "the input");
  require_float(table, "the weight");
  if (rank(table) != 2) {
    throw InputError(
        fmt::format("the weight must be [rows, features], but is {}.", to_string(table.shape)));
  }
  if (auto const& row = site.attrs["padding_row"];
      !row.is_null() && row.integer() >= table.shape[0]) {
    throw InputError(fmt::format("padding_row is {}, but there are only {} rows.", row.integer(),
                                 table.shape[0]));
  }
  return {{table.dtype, joined(ids.shape, {table.shape[1]}), ids.leading}};
}

Types infer_positions(OpSite const& site) {
  auto const& ids = site.inputs[0];
  require_rows_of_ids(ids);
  auto types = infer_embedding(site);
  auto const length = padded_length(site.attrs, ids.shape[1]);
  if (auto const rows = site.inputs[1].shape[0]; length > rows) {
    throw InputError(
        fmt::format("sequences are {} long, but the model has only {} positions. Lower "
                    "data.seq_len.",
                    length, rows));
  }
  return types;
}

std::vector<Split> split_lookup(OpSite const& site, int /*degree*/) {
  int const dims = rank(site.inputs[0]);
  std::vector<Split> splits;
  for (int dim = 0; dim < dims; ++dim) {
    splits.push_back({{Placement::split(dim), Placement::replicated()}, {Placement::split(dim)}});
  }
  splits.push_back({{Placement::replicated(), Placement::split(0)}, {Placement::partial()}});
  splits.push_back({{Placement::replicated(), Placement::split(1)}, {Placement::split(dims)}});
  return with_places(site, splits);
}

/// `saved` are the inputs that tell the table's gradient which rows were read.
OpDef lookup(std::string const& name, char const* summary, char const* rows_help,
             std::map<std::string, int> const& hints, std::vector<int> const& saved) {
  Gradient const of_table{
      .kernel = name + ".gradient",
      .of = {1},
      .saved_inputs = saved,
      .fp32 = true,
      .accumulates = true,
      .flops =
          [](OpSite const& site) { return static_cast<double>(elements(site.outputs[0].shape)); },
      .scratch = [](OpSite const& site, Target const& target) -> std::int64_t {
        if (target.kind == Target::Kind::cpu) return 0;
        return scratch::sort_bytes(elements(site.inputs[0].shape), site.inputs[1].shape[1]);
      }};
  return {.name = name,
          .summary = summary,
          .options = {integer_option("rows", {}, 1, rows_help),
                      integer_option("features", {}, 1, "The width of a row."),
                      {"weight", OptionType::text, {}, "A tensor to use instead of a new table."}},
          .build = [name, hints](NodeBuilder& node) { return build_table(node, name, hints); },
          .splits = split_lookup,
          .gradients = saving_places(fixed_gradients({of_table})),
          .takes_places = true,
          .shares_starts = always,
          .kernel = {.sparse_input = 1}};
}

}  // namespace

void add_embedding_ops(Registry& registry) {
  auto by_id = lookup("embedding", "Looks up a row of a table for each id.",
                      "How many ids there are.", {{"vocab", 0}, {"column", 1}}, {0});
  by_id.options.push_back(
      integer_option("padding_row", {}, 0, "An id whose row gets no gradient."));
  by_id.infer = infer_embedding;
  by_id.index_limit = [](OpSite const& site) { return site.inputs[1].shape[0]; };
  registry.add(by_id);

  auto by_position =
      lookup("position_embedding", "Looks up a row of a table for each position of the ids.",
             "The longest sequence.", {{"column", 1}}, {});
  by_position.infer = infer_positions;
  registry.add(by_position);
}

}  // namespace keel::ops
