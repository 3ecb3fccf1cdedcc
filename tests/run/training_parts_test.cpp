#include <doctest/doctest.h>
#include <fmt/core.h>

#include <cmath>
#include <fstream>

#include "../support/command.hpp"
#include "../support/temp_dir.hpp"
#include "../support/trainer.hpp"
#include "base/shell.hpp"
#include "run/experiment/learning_rate.hpp"
#include "run/train/health.hpp"
#include "run/train/lease.hpp"
#include "run/train/metrics_log.hpp"
#include "spec/json.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel::test {

TEST_SUITE("run.training") {
  TEST_CASE("schedules warm up from the first step and reach min_lr on the last") {
    using Kind = ScheduleSpec::Kind;
    CHECK(learning_rate({}, 2, 1, 10) == 2);
    CHECK(learning_rate({Kind::constant, 4}, 2, 1, 10) == 0.5);
    CHECK(learning_rate({Kind::constant, 4}, 2, 10, 10) == 2);
    CHECK(learning_rate({Kind::linear, 2, 1}, 5, 2, 10) == 5);
    CHECK(learning_rate({Kind::linear, 2, 1}, 5, 4, 10) == 4);
    CHECK(learning_rate({Kind::linear, 2, 1}, 5, 10, 10) == 1);
    CHECK(learning_rate({Kind::cosine, 1, 1}, 5, 4, 10) == doctest::Approx(4));
    CHECK(learning_rate({Kind::cosine, 1, 1}, 5, 10, 10) == 1);
    CHECK(learning_rate({Kind::cosine, 20, 1}, 5, 10, 10) == 2.5);
  }

  TEST_CASE("a share of the steps rounds up, and wsd holds the peak until its decay") {
    using Kind = ScheduleSpec::Kind;
    CHECK(learning_rate({Kind::constant, 0.07}, 7, 1, 100) == 1);
    CHECK(learning_rate({Kind::constant, 0.25}, 3, 1, 10) == 1);
    std::vector<double> rates;
    for (int step = 1; step <= 10; ++step) {
      rates.push_back(learning_rate({Kind::wsd, 0.2, 2, 0.4}, 10, step, 10));
    }
    CHECK(rates == std::vector<double>{5, 10, 10, 10, 10, 10, 8, 6, 4, 2});
    CHECK(learning_rate({Kind::wsd, 2, 0, 50}, 8, 3, 10) == 7);
    CHECK(learning_rate({Kind::wsd, 2, 0, 0}, 8, 10, 10) == 8);
  }

  TEST_CASE("a TensorBoard record has the format's bytes") {
    std::string hex;
    for (unsigned char const byte : scalar_record(1, 1, {{"loss", 2.5}}))
      hex += fmt::format("{:02x}", byte);
    CHECK(hex ==
          "1a00000000000000129bd82d09000000000000f03f10012a0d0a0b0a046c6f73731500002040269910bb");
  }

  TEST_CASE("a resumed log drops later steps and a line cut short") {
    TempDir const dir;
    std::string const two = "{\"step\": 1}\n{\"step\": 2}\n";
    for (auto const* tail : {"", "{\"step\": 3}\n", "{\"ste"}) {
      auto const log = dir.write("metrics.jsonl", two + tail);
      MetricsLog(dir.path(), 2)
          .write({.step = 3, .state = {.loss = 0.1 + 0.2, .gradient_norm = NAN}, .seconds = 1});
      CHECK(
          read_file(log) ==
          two +
              R"({"step": 3, "loss": 0.30000000000000004, "grad_norm": null, "lr": 0, "tokens": 0, "seconds": 1})"
              "\n");
    }
  }

  TEST_CASE("fp16 gets the time to lower its loss scale, and one update forgives all skips") {
    StepRecord const skipped = {.step = 99, .state = {.counted = 1, .updates = 1, .skip = 1}};
    Progress progress;
    for (int i = 0; i < 20; ++i) CHECK(!watch_skips(skipped, DType::f16, false, progress).empty());
    auto in_bf16 = progress;
    CHECK_THROWS_AS(watch_skips(skipped, DType::bf16, false, in_bf16), std::runtime_error);
    CHECK(watch_skips({}, DType::f16, false, progress).empty());
    CHECK_NOTHROW(watch_skips(skipped, DType::bf16, false, progress));
  }

  TEST_CASE("weights are healthy if the next loss is ordinary, however slowly it has risen") {
    Progress progress;
    LossWatch watch(INFINITY);
    auto const step = [&](double loss) {
      watch.watch(
          {.step = ++progress.step, .state = {.loss = loss, .counted = 1, .gradient_norm = 1}},
          progress);
    };
    for (int i = 0; i < 100; ++i) step(i % 2 == 0 ? 1.5 : 2.5);
    CHECK(progress.healthy_step == 99);
    CHECK(final_healthy_step(progress) == 100);
    for (double const loss : {50.0, double{NAN}}) step(loss);
    CHECK(final_healthy_step(progress) == 99);
    step(2);
    CHECK(progress.healthy_step == 102);
    for (int i = 0; i < 1000; ++i) step(2 + 0.01 * i);
    CHECK(progress.healthy_step < 310);
  }

  TEST_CASE("a wrecked model is never healthy, though its loss be under twice the lowest") {
    double const guessing = std::log(256.0);
    StepState wreck{.loss = guessing, .counted = 1, .gradient_norm = 1};
    bool collapses = true;
    SUBCASE("it guesses") {}
    SUBCASE("it has no gradient") { wreck = {.loss = 3.2, .counted = 1}; }
    SUBCASE("its gradient is not finite") {
      wreck = {.loss = 3, .counted = 1, .gradient_norm = NAN, .skip = 1};
      collapses = false;  // watch_skips ends this run
    }
    SUBCASE("it knows only how common each token is") {
      wreck.loss = 4;
      collapses = false;
    }
    Progress progress;
    LossWatch watch(guessing);
    for (int i = 0; i < 100; ++i) {
      watch.watch({.step = ++progress.step,
                   .state = {.loss = i % 2 == 0 ? 2.9 : 3.1, .counted = 1, .gradient_norm = 1}},
                  progress);
    }
    CHECK_NOTHROW(watch.require_no_collapse(progress));
    for (int i = 0; i < 100; ++i) watch.watch({.step = ++progress.step, .state = wreck}, progress);
    CHECK(final_healthy_step(progress) == 99);
    if (collapses) CHECK_THROWS_AS(watch.require_no_collapse(progress), Diverged);
  }

  TEST_CASE("a lease of another host holds while its file keeps changing, and no longer") {
    TempDir const dir;
    auto first = Lease::take(dir.path(), true);
    REQUIRE(first);
    std::fstream(dir / ".owner") << "another-host 1\n";
    CHECK(!Lease::take(dir.path(), true));
    // As if the first had been suspended for longer than the second's patience.
    auto const second = Lease::take(dir.path(), true, 0);
    REQUIRE(second);
    CHECK(!first->is_held());
    first.reset();
    CHECK(second->is_held());
  }

  TEST_CASE("a rank waits for a folder that its file system does not show yet") {
    TempDir const dir;
    CHECK_THROWS_AS(create_once_visible(dir / "late/file", 0), std::system_error);
    std::jthread const other_host([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      std::filesystem::create_directory(dir / "late");
    });
    create_once_visible(dir / "late/file", 60);
    CHECK(std::filesystem::exists(dir / "late/file"));
  }

  TEST_CASE("a printed path comes back whole through a shell and an override") {
    for (std::string const path : {"/a/b", "/my runs/a #1", "/it's: [x]", "/a/*$HOME\"", "123"}) {
      auto const echoed =
          RunningCommand({"sh", "-c", "printf %s " + text_override("output.keep_best", path)})
              .wait()
              .out;
      CHECK(parse_spec("", "spec.yaml", {echoed}).settings["output"]["keep_best"] == Value(path));
    }
  }

  TEST_CASE("a step's line reads back as itself") {
    StepRecord const record = {.step = 3,
                               .state = {.loss = 0.1 + 0.2, .gradient_norm = NAN, .skip = 1},
                               .learning_rate = 1e-3,
                               .tokens = 7,
                               .seconds = 0.5,
                               .loss_scale = 1024,
                               .details = {{"loss_z", 2}}};
    CHECK(log_line(record_in(parse_json(log_line(record), "line"))) == log_line(record));
  }

  TEST_CASE("the tests' own comparisons can fail") {
    Tensors const reference = {{"a", {3, 4}}, {"b", {0}}};
    CHECK(matches({{"a", {3, 4.0004F}}, {"b", {4e-8F}}}, reference));
    CHECK(!matches({{"a", {3, 4.0006F}}, {"b", {0}}}, reference));
    CHECK(!matches({{"a", {3, 4}}, {"b", {6e-8F}}}, reference));
    CHECK(!matches({{"a", {3, NAN}}, {"b", {0}}}, reference));
    CHECK(!matches({{"a", {3, 4}}}, reference));
    CHECK(!matches({{"b", {0}}}, {{"b", {0}}}));
    CHECK(bit_equal(reference, reference));
    CHECK(!bit_equal({{"a", {3, 4}}, {"b", {-0.0F}}}, reference));
  }
}

}  // namespace keel::test
