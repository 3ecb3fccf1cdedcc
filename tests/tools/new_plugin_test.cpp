#include <doctest/doctest.h>

#include "../support/command.hpp"

// tools/checks/install builds these projects and runs their tests.

namespace keel::test {
namespace {

TEST_SUITE("command.new_plugin") {
  TEST_CASE("each kind gets a project in its own name") {
    for (char const* kind :
         {"objective", "reward", "transform", "optimizer", "recompute", "layout", "op"}) {
      CAPTURE(kind);
      TempDir const dir;
      REQUIRE(run_keel({"new-plugin", kind, "mine"}, {.working_dir = dir.path()}).status == 0);
      for (char const* file : {"meson.build", "mine.cpp", "spec.yaml"}) {
        auto const text = read_file(dir / "mine" / file);
        CHECK(occurrences(text, "mine") > 0);
        CHECK(occurrences(text, "PLUGIN_NAME") == 0);
      }
    }
  }

  TEST_CASE("a bad name or a folder in use is refused, and nothing is written") {
    TempDir const dir;
    for (char const* name : {"../up", "Lion", "two words", "adamw"}) {
      auto const result = run_keel({"new-plugin", "optimizer", name}, {.working_dir = dir.path()});
      CHECK(result.status == 2);
      CHECK(occurrences(result.err, name) == 1);
    }
    CHECK(std::filesystem::is_empty(dir.path()));

    auto const work = dir.write("mine/mine.cpp", "my work");
    CHECK(run_keel({"new-plugin", "op", "mine"}, {.working_dir = dir.path()}).status == 2);
    CHECK(read_file(work) == "my work");
  }
}

}  // namespace
}  // namespace keel::test
