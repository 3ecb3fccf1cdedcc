#include <doctest/doctest.h>

#include "../support/trainer.hpp"
#include "spec/yaml.hpp"

namespace keel::test {
namespace {

/// Eight layers, each of: a gather and a linear tagged `column`, a linear tagged `row`, and an add.
RecomputeProblem eight_layers(int stages = 1, int chunks = 1) {
  RecomputeProblem problem{
      .tags = {"column", "row"}, .layers = 8, .stages = stages, .chunks_per_stage = chunks};
  problem.activations.push_back({.name = "input", .leaves_layer = true});
  for (int node = 0; node < 32; ++node) {
    std::vector<std::vector<std::string>> const tags = {{"column"}, {"column"}, {"row"}, {}};
    problem.nodes.push_back(
        {"", tags[node % 4], node / 4, node % 4 == 0 ? 0.0 : 1.0, {node}, {node + 1}});
    problem.activations.push_back({"", 4, node, true, node % 4 == 3});
  }
  return problem;
}

RecomputeChoice choose(std::string const& strategy, std::string const& options,
                       RecomputeProblem problem) {
  auto const& definition = shared_catalog()->strategies.at(strategy);
  problem.options = resolve(definition.options, parse_yaml(options, "run.yaml"), "recompute");
  return definition.choose(problem);
}

/// For each layer, 'k' if that node's output is kept and '.' if it is recomputed.
std::string kept(std::string const& keep, int node,
                 RecomputeProblem const& problem = eight_layers()) {
  auto const choice = choose("refined", "keep: " + keep, problem);
  std::string layers;
  for (int layer = 0; layer < 8; ++layer)
    layers += choice[layer * 4 + node + 1].recompute ? '.' : 'k';
  return layers;
}

std::string refusal(std::string const& strategy, std::string const& options,
                    RecomputeProblem const& problem = eight_layers()) {
  try {
    choose(strategy, options, problem);
  } catch (InputError const& error) {
    return error.what();
  }
  return "accepted";
}

constexpr int gather = 0;
constexpr int column = 1;
constexpr int row = 2;
constexpr int add = 3;

}  // namespace

TEST_SUITE("recompute") {
  TEST_CASE("a count covers the layers that Paddle's does") {
    CHECK(kept("row:0", row) == "........");
    CHECK(kept("row:-1", row) == "kkkkkkkk");
    CHECK(kept("row:3", row) == "kkk.....");
    CHECK(kept("row:99", row) == "kkkkkkkk");
    CHECK(kept("row:1", row, eight_layers(2, 1)) == "kkkkkkkk");
    CHECK(kept("row:0", row, eight_layers(2, 1)) == "........");
    CHECK(kept("row:1", row, eight_layers(2, 4)) == "......kk");
    CHECK(kept("row:3", row, eight_layers(2, 4)) == "..kkkkkk");
    CHECK(kept("row:9", row, eight_layers(2, 4)) == "kkkkkkkk");
    CHECK(kept("global:2", gather) == "kk......");
  }

  TEST_CASE("the string may have blanks, repeats, or nothing at all") {
    CHECK(kept("' row : 1 , column:2, row:4,'", row) == "kkkk....");
    CHECK(kept("''", row) == "........");
    CHECK(kept("null", row) == "........");
  }

  TEST_CASE("a map names layers whatever the layout") {
    CHECK(kept("{row: [0, 5]}", row, eight_layers(2, 2)) == "k....k..");
    CHECK(kept("{row: all, column: none}", row) == "kkkkkkkk");
    CHECK(kept("{row: all, column: none}", column) == "........");
    CHECK(kept("{row: 2}", row) == "kk......");
  }

  TEST_CASE("a kept linear's gathered input is still rebuilt, and a layer's output is not") {
    CHECK(kept("column:-1", column) == "kkkkkkkk");
    CHECK(kept("column:-1", gather) == "........");
    CHECK(kept("column:0", add) == "kkkkkkkk");
  }

  TEST_CASE("a bad keep is refused with its position and the model's tags") {
    for (std::string const keep :
         {"rwo:1", "row", "'row:'", "row:1.5", "row:1;column:1", "row:-2",
          "row:99999999999999999999", "{rwo: all}", "{row: some}", "[row]"}) {
      auto const message = refusal("refined", "keep: " + keep);
      INFO(keep, ": ", message);
      CHECK(message.starts_with("run.yaml:1:"));
      CHECK(message.ends_with("The model's tags are column, row."));
    }
  }

  TEST_CASE("layers and tags that the model lacks are refused") {
    CHECK(refusal("refined", "keep: {row: [8]}").ends_with("layers are 0 to 7."));
    CHECK(refusal("full", "exempt: [8]").ends_with("layers are 0 to 7."));
    CHECK(refusal("full", "granularity: core_attn").ends_with("tags are column, row."));
    CHECK(refusal("full", "{}", {}).find("has no blocks") != std::string::npos);
  }
}

}  // namespace keel::test
