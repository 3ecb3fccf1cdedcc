#include "graph/queries.hpp"

#include <doctest/doctest.h>

#include "../support/trainer.hpp"
#include "graph/model_file.hpp"
#include "spec/yaml.hpp"

namespace keel::test {
namespace {

/// What a model makes of its input `ids`, given nodes that turn that into `rows`.
IntegerUse use_of_ids(std::string const& nodes, Catalog const& catalog = *shared_catalog()) {
  auto const graph = build_graph(parse_yaml(R"(
inputs: {ids: {dtype: int32, shape: [batch, 2]}}
loss: total
nodes:
  total: {op: sum, in: rows}
)" + nodes,
                                            "model"),
                                 {}, catalog);
  return integer_use(graph, graph.inputs.at(0).tensor);
}

TEST_SUITE("graph.queries") {
  TEST_CASE("indices must fit the smallest table that reads all of them, through reshapes too") {
    auto const use = use_of_ids(R"(
  turned: {op: reshape, in: ids, shape: [batch, 1, 2]}
  small: {op: embedding, in: turned, rows: 5, features: 3}
  large: {op: embedding, in: ids, rows: 100, features: 3}
  flat: {op: reshape, in: small, shape: [batch, 2, 3]}
  rows: {op: add, in: [flat, large]})");
    CHECK(use.limit == 5);
    CHECK(!use.labels);
  }

  TEST_CASE("a table for one column does not bound the others") {
    CHECK(use_of_ids(R"(
  columns: {op: split, in: ids, parts: 2}
  small: {op: embedding, in: columns.0, rows: 5, features: 3}
  large: {op: embedding, in: columns.1, rows: 100, features: 3}
  rows: {op: add, in: [small, large]})")
              .limit == 100);
  }

  TEST_CASE("labels are found behind a reshape, and bounded by the classes") {
    auto const use = use_of_ids(R"(
  turned: {op: reshape, in: ids, shape: [batch, 1, 2]}
  table: {op: embedding, in: turned, rows: 100, features: 7}
  rows: {op: cross_entropy, in: [table, turned]})");
    CHECK(use.limit == 7);
    CHECK(use.labels);
  }

  TEST_CASE("a plugin's op says what it takes, and nothing is assumed of one that computes ids") {
    auto catalog = *shared_catalog();
    OpDef hash{.name = "hash", .summary = "Other ids.", .infer = [](OpSite const& site) {
                 return site.inputs;
               }};
    catalog.add(hash);
    hash.name = "bounded_hash";
    hash.index_limit = [](OpSite const&) { return 1000; };
    catalog.add(hash);
    std::string const rest =
        ", in: ids}\n  rows: {op: embedding, in: hashed, rows: 5, features: 3}";
    CHECK(!use_of_ids("  hashed: {op: hash" + rest, catalog).limit);
    CHECK(use_of_ids("  hashed: {op: bounded_hash" + rest, catalog).limit == 1000);
  }
}

}  // namespace
}  // namespace keel::test
