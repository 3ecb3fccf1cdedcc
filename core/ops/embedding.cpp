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
  if (rank(ids) != 2 || ids.leading == 0) {
    throw InputError(
        fmt::format("the input must be [batch, seq], but is {}.", to_string(ids.shape)));
  }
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

std::vector<Gradient> table_gradient(std::string const& kernel, std::vector<int> const& saved) {
  return {
      {.kernel = kernel,
       .of = {1},
       .saved_inputs = saved,
       .fp32 = true,
       .accumulates = true,
       .flops =
           [](OpSite const& site) { return static_cast<double>(elements(site.outputs[0].shape)); },
       .scratch = [](OpSite const& site, Target const& target) -> std::int64_t {
         if (target.kind == Target::Kind::cpu) return 0;
         return scratch::sort_bytes(elements(site.inputs[0].shape), site.inputs[1].shape[1]);
       }}};
}

Options table_options(char const* rows_help) {
  return {
      {.name = "rows", .type = OptionType::integer, .help = rows_help, .min = 1},
      {.name = "features", .type = OptionType::integer, .help = "The width of a row.", .min = 1},
      {"weight", OptionType::text, {}, "A tensor to use instead of a new table."}};
}

}  // namespace

void add_embedding_ops(Registry& registry) {
  auto options = table_options("How many ids there are.");
  options.push_back({.name = "padding_row",
                     .type = OptionType::integer,
                     .help = "An id whose row gets no gradient.",
                     .min = 0});
  registry.add(OpDef{.name = "embedding",
                     .summary = "Looks up a row of a table for each id.",
                     .options = options,
                     .build =
                         [](NodeBuilder& node) {
                           return build_table(node, "embedding", {{"vocab", 0}, {"column", 1}});
                         },
                     .infer = infer_embedding,
                     .splits = split_lookup,
                     .gradients =
                         [](OpSite const& site) {
                           return with_places(site, table_gradient("embedding.gradient", {0}));
                         },
                     .index_limit = [](OpSite const& site) { return site.inputs[1].shape[0]; },
                     .takes_places = true,
                     .shares_starts = always,
                     .kernel = {.sparse_input = 1}});

  registry.add(OpDef{.name = "position_embedding",
                     .summary = "Looks up a row of a table for each position of the ids.",
                     .options = table_options("The longest sequence."),
                     .build =
                         [](NodeBuilder& node) {
                           return build_table(node, "position_embedding", {{"column", 1}});
                         },
                     .infer = infer_positions,
                     .splits = split_lookup,
                     .gradients =
                         [](OpSite const& site) {
                           return with_places(site,
                                              table_gradient("position_embedding.gradient", {}));
                         },
                     .takes_places = true,
                     .shares_starts = always,
                     .kernel = {.sparse_input = 1}});
}

}  // namespace keel::ops
