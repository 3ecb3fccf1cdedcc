#include <doctest/doctest.h>

#include "sweep.hpp"

namespace keel::test {

TEST_SUITE("mpi.layout_sweep") {
  TEST_CASE("families with recurrent layers match one rank") {
    std::string const first_of_two = "model.with.recurrent='[i % 2 == 0 for i in range(layers)]'";
    sweep({.families = {"qwen3_5_text", "qwen3_5_moe_text"},
           .overrides = {first_of_two, "model.with.head_dim=8", "model.with.value_dim=5"}});
    sweep({.families = {"lfm2"}, .overrides = {first_of_two, "model.with.conv_bias=true"}});
  }
}

}  // namespace keel::test
