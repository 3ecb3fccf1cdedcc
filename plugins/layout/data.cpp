#include <keel/plugin.hpp>

namespace {

using namespace keel;

AxisLayout arrange(LayoutProblem const& problem) {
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
            .min = 1}},
      .depth = 20,
      .splits_batch = true,
      .arrange = arrange,
  });
}
