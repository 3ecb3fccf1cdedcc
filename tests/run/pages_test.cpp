#include <doctest/doctest.h>
#include <fmt/core.h>

#include "../support/command.hpp"
#include "run/report/plan_page.hpp"
#include "run/report/run_page.hpp"

using namespace keel;
using namespace keel::test;

namespace {

std::string const hostile = "<script>alert('x')<>&\"";
std::string const escaped = "&lt;script&gt;alert(&#39;x&#39;)&lt;&gt;&amp;&quot;";

void check_self_contained(std::string const& page) {
  for (auto const* part :
       {"<script", "src=", "href=", "url(", "nan,", ",nan", "inf,", ",inf", "\"nan", "\"-nan"}) {
    CHECK_MESSAGE(occurrences(page, part) == 0, part);
  }
}

}  // namespace

TEST_SUITE("pages") {
  TEST_CASE("a run's page escapes every text that came from a file") {
    TempDir const folder;
    auto const quoted = to_string(Value(hostile));
    auto const metric = to_string(Value("valid_" + hostile));
    folder.write(hostile + "/metrics.jsonl",
                 fmt::format("{{\"step\": 1, \"loss\": 2, {}: 3}}\n", metric));
    folder.write(hostile + "/status.json",
                 fmt::format(R"({{"status": {0}, "reason": {0}, "steps": {0}}})", quoted));
    folder.write(
        hostile + "/profile.json",
        fmt::format(
            R"({{"seconds": 2, "ops": [{{"op": {}, "calls": 1, "seconds": 0.5, "flops": 3e9, "bytes": 0}}]}})",
            quoted));
    folder.write(hostile + "/checkpoints/step-1/spec.json", fmt::format("{{{0}: {0}}}", quoted));
    auto const page = run_page({read_run_record(folder / hostile)});
    check_self_contained(page);
    CHECK(occurrences(page, "<td>" + escaped + "</td><td>" + escaped + "</td>") == 1);
    CHECK(occurrences(page, "Validation " + escaped) == 1);
    CHECK(occurrences(page, ">25.0%<") == 1);
    CHECK(occurrences(page, ">6.0<") == 1);
  }

  TEST_CASE("a run that is going, has diverged or has not begun can be drawn") {
    TempDir const folder;
    folder.write("a/metrics.jsonl",
                 "{\"step\": 1, \"loss\": 2, \"grad_norm\": null, \"lr\": 0, \"tokens\": 8, "
                 "\"seconds\": 0.5}\r\n\n"
                 "{\"step\": 2, \"loss\": null, \"lr\": 0, \"tokens\": 8, \"seconds\": 0, "
                 "\"skipped\": true}\n"
                 "{\"step\": 3, \"lo");
    folder.write("b/metrics.jsonl", "");
    auto const run = read_run_record(folder / "a");
    CHECK(
        (run.last_step == 2 && run.skipped_steps == 1 && run.metrics.at("throughput")[0].y == 16));
    auto const page = run_page({run, read_run_record(folder / "b")});
    check_self_contained(page);
    CHECK(occurrences(page, "No value was finite") == 1);
    CHECK(occurrences(run_page({read_run_record(folder / "b")}), "No step has finished") == 1);
  }

  TEST_CASE("100,000 steps make a small chart that keeps a spike of one step") {
    html::Curve curve{"run"};
    for (int step = 1; step <= 100'000; ++step)
      curve.points.push_back({1.0 * step, step == 54'321 ? 77.0 : 2.0});
    auto const chart = html::curve_chart({curve});
    CHECK(chart.size() < 100'000);
    CHECK(occurrences(chart, "(2 to 77) over steps 54001 to 54400") == 1);
    // 399 steps of half a second and one of 1 / 77 s.
    curve.is_rate = true;
    CHECK(occurrences(html::curve_chart({curve}), "run: 2.005 (2 to 77)") == 1);
  }

  TEST_CASE("a plan's page keeps the peak, draws each segment and escapes names") {
    RankSummary rank{.ranks = {0, 1, 2, 5}, .arenas = {4096, 0, 0}, .largest = {{hostile, 1}}};
    rank.timeline.assign(5000, {1024});
    rank.timeline[1234][3] = 2048;
    rank.traffic.push_back({hostile, hostile, hostile, 1, 1, 1});
    PlanSummary plan{.ranks = {rank}};
    plan.schedule =
        time_segments({{{0, 0, false}, {0, 0, true}}, {{1, 0, false}, {1, 0, true}}}, 2);
    TempDir const folder;
    write_plan_page(plan, hostile, folder / "plan.html");
    auto const page = read_file(folder / "plan.html");
    check_self_contained(page);
    CHECK(occurrences(page, "instruction 1234: 3.00 KiB") == 1);
    CHECK(occurrences(page, "micro-batch 0, chunk") == 4);
    CHECK(occurrences(page, "ranks 0-2, 5") == 2);
  }
}
