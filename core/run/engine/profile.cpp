#include "run/engine/profile.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <keel/value.hpp>
#include <map>

#include "base/file.hpp"
#include "base/text_file.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

struct OpTotal {
  std::string op;
  double calls = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
};

Value to_value(OpTotal const& total) {
  return Value::map({{"op", total.op},
                     {"calls", total.calls},
                     {"seconds", total.seconds},
                     {"flops", total.flops},
                     {"bytes", total.bytes}});
}

void add(std::map<std::string, OpTotal>& totals, OpTotal const& part, double weight) {
  OpTotal& total = totals[part.op];
  total.op = part.op;
  total.calls += part.calls * weight;
  total.seconds += part.seconds * weight;
  total.flops += part.flops * weight;
  total.bytes += part.bytes * weight;
}

std::string rate(double amount, double seconds) {
  return amount > 0 && seconds > 0 ? fmt::format("{:.1f}", amount / seconds / 1e9) : "-";
}

std::string table(std::vector<OpTotal> const& ops, OpTotal const& whole) {
  std::size_t width = whole.op.size();
  for (auto const& op : ops) width = std::max(width, op.op.size());
  auto const row = [&](OpTotal const& op) {
    return fmt::format("{:<{}} {:>8.6g} {:>10.3f} {:>6.1f} {:>9} {:>8}\n", op.op, width, op.calls,
                       op.seconds * 1e3, whole.seconds > 0 ? 100 * op.seconds / whole.seconds : 0,
                       rate(op.flops, op.seconds), rate(op.bytes, op.seconds));
  };
  auto text = fmt::format("{:<{}} {:>8} {:>10} {:>6} {:>9} {:>8}\n", "op", width, "calls", "ms",
                          "%", "GFLOP/s", "GB/s");
  for (auto const& op : ops) text += row(op);
  return text + row(whole);
}

double clock_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::string json_text(std::string const& text) { return to_string(Value(text)); }

}  // namespace

Profiler::Profiler(World world, bool timeline)
    : world_(std::move(world)), event_limit_(timeline ? max_events : 0) {
  // Rank 0 collects all ranks' events as text.
  event_limit_ = std::min(event_limit_, 16 * max_events / world_.size());
  events_.reserve(event_limit_);
  world_.barrier("all ranks to start profiling");
  origin_ = clock_seconds();
}

double Profiler::now() const { return clock_seconds() - origin_; }

int Profiler::declare(Activity activity) {
  tallies_.push_back({std::move(activity)});
  return static_cast<int>(tallies_.size()) - 1;
}

void Profiler::record(int activity, int micro_batch, double begin, double end) {
  ++tallies_[activity].calls;
  tallies_[activity].seconds += end - begin;
  if (events_.size() < event_limit_)
    events_.push_back({activity, micro_batch, steps_ + 1, begin, end});
}

std::string Profiler::write_profile(std::filesystem::path const& file) const {
  std::map<std::string, OpTotal> totals;
  for (auto const& [activity, count, seconds] : tallies_) {
    if (count == 0 || activity.stream != "compute") continue;
    auto const calls = static_cast<double>(count);
    add(totals, {activity.op, calls, seconds, calls * activity.flops, calls * activity.bytes},
        1.0 / static_cast<double>(std::max<std::int64_t>(steps_, 1)));
  }
  Value::List mine;
  for (auto const& entry : totals) mine.push_back(to_value(entry.second));
  totals.clear();
  for (auto const& text : world_.all_gather(to_string(Value::list(mine)))) {
    Value const theirs = parse_json(text, "a rank's profile");
    for (Value const& op : theirs.items()) {
      add(totals,
          {op["op"].text(), op["calls"].number(), op["seconds"].number(), op["flops"].number(),
           op["bytes"].number()},
          1.0 / world_.size());
    }
  }

  std::vector<OpTotal> ops;
  OpTotal whole{"one step of one rank"};
  for (auto const& [name, op] : totals) {
    ops.push_back(op);
    whole = {whole.op, whole.calls + op.calls, whole.seconds + op.seconds, whole.flops + op.flops,
             whole.bytes + op.bytes};
  }
  std::ranges::sort(ops, [](auto const& a, auto const& b) { return a.seconds > b.seconds; });
  Value::List rows;
  for (auto const& op : ops) rows.push_back(to_value(op));
  Value const profile = Value::map({{"ranks", world_.size()},
                                    {"steps", steps_},
                                    {"seconds", whole.seconds},
                                    {"ops", Value::list(rows)}});
  world_.together([&] {
    if (world_.rank() == 0) write_text_file(file, to_string(profile) + "\n");
  });
  return table(ops, whole);
}

std::string Profiler::trace_events() const {
  int const rank = world_.rank();
  auto text =
      fmt::format(R"({}{{"ph":"M","name":"process_name","pid":{},"args":{{"name":"rank {}"}}}})",
                  rank == 0 ? "" : ",\n", rank + 1, rank);
  std::map<std::string, std::size_t> threads;
  for (Event const& event : events_) {
    Activity const& activity = tallies_[event.activity].activity;
    // Perfetto wants threads numbered across all processes.
    auto const [thread, is_new] =
        threads.try_emplace(activity.stream, 100 * (rank + 1) + threads.size());
    auto const track = fmt::format(R"("pid":{},"tid":{})", rank + 1, thread->second);
    if (is_new) {
      text += ",\n" + fmt::format(R"({{"ph":"M","name":"thread_name",{},"args":{{"name":{}}}}})",
                                  track, json_text(activity.stream));
    }
    // Whole microseconds, so that rounding cannot make neighbours overlap.
    auto const begin = static_cast<std::int64_t>(event.begin * 1e6);
    auto const end = static_cast<std::int64_t>(event.end * 1e6);
    text += ",\n" + fmt::format(R"({{"ph":"X","name":{},{},"ts":{},"dur":{},)"
                                R"("args":{{"node":{},"step":{},"micro_batch":{}}}}})",
                                json_text(activity.op), track, begin, end - begin,
                                json_text(activity.label), event.step, event.micro_batch);
  }
  return text;
}

void Profiler::write_trace(std::filesystem::path const& file) const {
  auto const ranks = world_.gather(trace_events());
  world_.together([&] {
    if (world_.rank() != 0) return;
    auto trace = File::create(file);
    trace.append("{\"traceEvents\":[\n");
    for (auto const& events : ranks) trace.append(events);
    trace.append("\n]}\n");
  });
}

}  // namespace keel
