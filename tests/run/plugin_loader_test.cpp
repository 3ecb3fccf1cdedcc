#include "run/plugins/plugin_loader.hpp"

#include <doctest/doctest.h>

#include <cstdlib>
#include <cstring>

#include "../support/temp_dir.hpp"
#include "base/paths.hpp"
#include "kernels/stamp.hpp"
#include "run/plugins/plugin_stamp.hpp"

namespace keel::test {
namespace {

using doctest::Contains;

std::string fixture(std::string const& name) {
  return build_dir() / "tests" / ("lib" + name + ".so");
}

std::string witness_stamped(Stamp const& stamp) {
  auto bytes = read_file(fixture("witness"));
  StampNote const note{.stamp = read_stamps(fixture("witness")).at(0)};
  auto const at = bytes.find(std::string(reinterpret_cast<char const*>(&note), sizeof note));
  REQUIRE(at != std::string::npos);
  std::memcpy(&bytes[at + offsetof(StampNote, stamp)], &stamp, sizeof stamp);
  return bytes;
}

struct SearchPath {
  explicit SearchPath(std::string const& folders) {
    setenv("KEEL_PLUGIN_PATH", folders.c_str(), 1);
  }
  ~SearchPath() { unsetenv("KEEL_PLUGIN_PATH"); }
};

TEST_SUITE("run.plugin_loader") {
  TEST_CASE("Keel's own optimizers, strategies and layouts come from shared objects") {
    Catalog catalog;
    for (auto const& file : loaded_plugins({})) load_plugin(file, catalog);
    CHECK(catalog.optimizers.contains("adamw"));
    CHECK(catalog.strategies.contains("full"));
    CHECK(catalog.layouts.contains("data"));
  }

  TEST_CASE("only a plugin with kernels is tied to a Kokkos") {
    CHECK(core_stamp().kokkos_version >= 30400);
    auto const stamps = read_stamps(plugins_dir() / "liboptimizer-sgd.so");
    REQUIRE_FALSE(stamps.empty());
    for (auto const& stamp : stamps) {
      CHECK(stamp.kokkos_version == core_stamp().kokkos_version);
      CHECK(stamp.kokkos_backends == core_stamp().kokkos_backends);
    }
    CHECK(read_stamps(fixture("witness")).at(0).kokkos_version == 0);
  }

  TEST_CASE("a wrong stamp is refused by name, before any of the plugin's code runs") {
    auto stamp = core_stamp();
    char const* cause = "";
    SUBCASE("ABI") {
      stamp.abi = 77;
      cause = "built for plugin ABI 77";
    }
    SUBCASE("C++ library") {
      stamp.library = Stamp::libcxx;
      cause = "built for libc++";
    }
    SUBCASE("Kokkos's version") {
      stamp.kokkos_version = 20903;
      cause = "built for Kokkos 2.9.3";
    }
    SUBCASE("Kokkos's back ends") {
      stamp.kokkos_backends = Stamp::hip | Stamp::serial;
      cause = "(HIP, Serial), but this keel uses Kokkos";
    }
    TempDir const dir;
    unsetenv("KEEL_TEST_WITNESS");
    CHECK_THROWS_WITH_AS(load_catalog({dir.write("wrong.so", witness_stamped(stamp))}),
                         Contains(cause), InputError);
    CHECK(std::getenv("KEEL_TEST_WITNESS") == nullptr);

    auto const right = load_catalog({dir.write("right.so", witness_stamped(core_stamp()))});
    CHECK(right.strategies.contains("witness"));
    CHECK(std::getenv("KEEL_TEST_WITNESS") != nullptr);
  }

  TEST_CASE("each kind of wrong file has its own message") {
    TempDir const dir;
    auto const refused = [](std::string const& file, char const* cause) {
      CHECK_THROWS_WITH_AS(load_catalog({file}), Contains(cause), InputError);
    };
    refused(dir / "absent.so", "absent.so does not exist");
    refused(dir.path(), "is not a file");
    refused(dir.write("empty.so", ""), "empty.so is not a shared object");
    refused(source_dir() / "meson.build", "meson.build is not a shared object");
    refused(fixture("no_plugin"), "libno_plugin.so is not a Keel plugin");
    auto const whole = read_file(fixture("witness"));
    for (std::size_t const size : {100, 2000}) {
      refused(dir.write("short.so", whole.substr(0, size)), "short.so is cut short");
    }
  }

  TEST_CASE("a definition that lacks what Keel would call is refused as it is loaded") {
    for (std::string const field : {"infer", "choose", "arrange", "update", "measure"}) {
      setenv("KEEL_TEST_MISSING", field.c_str(), 1);
      CHECK_THROWS_WITH_AS(load_catalog({fixture("incomplete")}),
                           Contains(("'half' has no `" + field + "`").c_str()), InputError);
    }
    unsetenv("KEEL_TEST_MISSING");
  }

  TEST_CASE("a message says where the spec names the plugin") {
    auto const files = Value::list({Value("absent.so").at({"run.yaml", 3, 11})});
    CHECK_THROWS_WITH_AS(load_catalog_for(files), Contains("run.yaml:3:11: the plugin absent.so"),
                         InputError);
  }

  TEST_CASE("a clash names both files, but one file may be named twice") {
    TempDir const dir;
    auto const first = dir.write("first.so", read_file(fixture("witness")));
    auto const second = dir.write("second.so", read_file(first));
    auto const message = second.string() +
                         ": the recompute strategy 'witness' is already defined by " +
                         first.string();
    CHECK_THROWS_WITH_AS(load_catalog({first, second}), Contains(message.c_str()), InputError);
    CHECK(load_catalog({first, dir / "." / "first.so"}).strategies.contains("witness"));
  }

  TEST_CASE("KEEL_PLUGIN_PATH loads the plugins in its folders, and passes over other files") {
    TempDir const dir;
    auto const plugin = dir.write("libmine.so", read_file(fixture("witness")));
    dir.write("libother.so", read_file(fixture("no_plugin")));
    dir.write("libscript.so", "INPUT(libother.so)");
    CHECK_FALSE(load_catalog().strategies.contains("witness"));

    SearchPath const path((dir / "absent").string() + "::" + dir.path().string());
    CHECK(load_catalog().strategies.contains("witness"));
    CHECK(loaded_plugins({plugin}) == loaded_plugins({}));
    CHECK(load_catalog({"libmine.so"}).strategies.contains("witness"));
  }
}

}  // namespace
}  // namespace keel::test
