#include <fmt/core.h>

#include <keel/plugin.hpp>

#include "divisors.hpp"

namespace {

using namespace keel;

/// Hybrid sharding is two axes: the inner one stores buckets, and the outer one only adds up.
std::vector<SubAxis> divide(Value const& options) {
  auto const& given = options["shard_degree"];
  if (given.is_null()) return {};
  auto const degree = options["degree"].integer();
  auto const group = given.integer();
  if (degree % group != 0) {
    throw InputError(given.position(),
                     fmt::format("parallel.data.shard_degree is {}, but the data axis has {} "
                                 "rank{} ({} / {} is not whole). Use {}.",
                                 group, degree, degree == 1 ? "" : "s", degree, group,
                                 layout::divisors_of(degree)));
  }
  if (group == degree || options["zero"].integer() == 0) return {};
  return {{"replica", Value::map({{"degree", degree / group}})},
          {"data", options.with("degree", group)}};
}

std::vector<Value> data_choices(TuningProblem const& problem) {
  auto const node = problem.ranks_per_node;
  bool const spans_nodes = node > 1 && problem.degree > node && problem.degree % node == 0;
  std::vector<Value> settings;
  // Even one rank's `zero` counts, since other axes may join in its storage.
  for (int zero = 0; zero <= 3; ++zero) {
    settings.push_back(Value::map({{"zero", zero}, {"shard_degree", {}}}));
    if (spans_nodes && zero >= 2)
      settings.push_back(Value::map({{"zero", zero}, {"shard_degree", node}}));
  }
  return settings;
}

AxisLayout arrange_data(LayoutProblem const& problem) {
  bool const only_adds = problem.options["zero"].is_null();
  if (only_adds) return {};
  auto const zero = problem.options["zero"].integer();
  return {.storage = BucketStorage{.shard_state = zero >= 1,
                                   .shard_gradients = zero >= 2,
                                   .shard_parameters = zero >= 3,
                                   .overlap = problem.options["overlap"].boolean(),
                                   .bucket_bytes = problem.options["bucket"].integer()}};
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(LayoutDef{
      .name = "data",
      .summary = "Each rank takes its own examples; gradients are added up",
      .options =
          {{.name = "zero",
            .type = OptionType::integer,
            .fallback = 0,
            .help = "1 shards optimizer state, 2 gradients too, 3 parameters too",
            .min = 0,
            .max = 3},
           {"overlap", OptionType::boolean, true,
            "Gather weights and reduce gradients while other layers compute"},
           {.name = "bucket",
            .type = OptionType::bytes,
            .fallback = BucketStorage{}.bucket_bytes,
            .help = "The most bytes of gradients in one collective, unless one parameter has more",
            .min = 1},
           {.name = "shard_degree",
            .type = OptionType::integer,
            .help = "Shard within groups of this many neighbours, and replicate across the groups",
            .min = 1}},
      .depth = 20,
      .splits_batch = true,
      .arrange = arrange_data,
      .divide = divide,
      .takes_leftover_ranks = true,
      .choices = data_choices,
  });
}
