#include "plan/rank/stage_actions.hpp"

#include <algorithm>
#include <deque>
#include <limits>
#include <map>
#include <optional>
#include <tuple>

#include "base/arithmetic.hpp"

namespace keel {
namespace {

/// Longer iterations can pack better, but each one tried costs a plan.
constexpr int most_repeats = 3;

struct Message {
  double time = 0;
  StageAction item;
  bool leaves = false;  // for another stage
};

std::deque<Message> messages_of(StepGraph const& step, MeshLayout const& mesh_layout,
                                PipelineSchedule const& schedule, int stage) {
  std::vector<std::vector<int>> transfers_from(mesh_layout.chunks);
  for (int index = 0; index < std::ssize(step.transfers); ++index) {
    auto const& transfer = step.transfers[index];
    if (mesh_layout.stage_of_chunk(transfer.from_chunk) == stage ||
        mesh_layout.stage_of_chunk(transfer.to_chunk) == stage) {
      transfers_from[transfer.from_chunk].push_back(index);
    }
  }
  std::deque<Message> messages;
  for (auto const& of_stage : schedule) {
    for (auto const& timed : of_stage) {
      for (auto const index : transfers_from[timed.segment.chunk]) {
        auto const& transfer = step.transfers[index];
        if (!runs(timed.segment, transfer.backward ? Phase::input_gradient : Phase::forward))
          continue;
        messages.push_back({timed.finish,
                            {StageAction::Kind::post, timed.segment, index},
                            mesh_layout.stage_of_chunk(transfer.to_chunk) != stage});
      }
    }
  }
  std::ranges::stable_sort(messages, {}, &Message::time);
  return messages;
}

/// What items of different micro-batches have in common.
auto work_of(StageAction const& item) {
  auto const& segment = item.segment;
  return std::tuple(item.kind, item.transfer, segment.chunk, segment.backward, segment.half);
}

/// Items [begin, end), which repeat after every `stride` micro-batches.
struct SteadyState {
  int begin = 0;
  int end = 0;
  int stride = 0;
  int items_per_micro_batch = 0;
};

std::optional<SteadyState> find_steady_state(std::vector<StageAction> const& actions,
                                             int longest_stride) {
  // The first time overwrites gradients and the last reduces them, so neither can be in a loop.
  std::map<decltype(work_of({})), std::pair<int, int>> first_and_last;
  for (int index = 0; index < std::ssize(actions); ++index) {
    first_and_last.try_emplace(work_of(actions[index]), index, index).first->second.second = index;
  }
  int low = 0;
  auto high = static_cast<int>(actions.size());
  for (auto const& [work, times] : first_and_last) {
    low = std::max(low, times.first + 1);
    high = std::min(high, times.second);
  }

  auto const each = static_cast<int>(first_and_last.size());
  for (int stride = 1; stride <= longest_stride && stride * each <= high - low; ++stride) {
    auto const length = stride * each;
    auto const recurs = [&](int index) {
      auto const& later = actions[index + length];
      return work_of(later) == work_of(actions[index]) &&
             later.segment.micro_batch == actions[index].segment.micro_batch + stride;
    };
    auto begin = (low + high - length) / 2;
    auto end = begin;
    while (begin > low && recurs(begin - 1)) --begin;
    while (end + length < high && recurs(end)) ++end;
    bool const is_most = 2 * (end + length - begin) > high - low;
    if (is_most) return SteadyState{begin, end + length, stride, each};
  }
  return std::nullopt;
}

/// The most micro-batches that any chunk has begun and not finished.
int most_in_flight(std::vector<StageAction> const& actions) {
  std::map<int, int> newest;  // by chunk
  int most = 1;
  for (auto const& [kind, segment, transfer] : actions) {
    if (kind != StageAction::Kind::run) continue;
    if (!segment.backward) newest[segment.chunk] = segment.micro_batch;
    most = std::max(most, newest[segment.chunk] - segment.micro_batch + 1);
  }
  return most;
}

}  // namespace

std::vector<StageAction> stage_actions(StepGraph const& step, MeshLayout const& mesh_layout,
                                       PipelineSchedule const& schedule, int stage,
                                       bool with_backward) {
  std::vector<StageAction> actions;
  auto messages = messages_of(step, mesh_layout, schedule, stage);
  std::deque<Message> sent;
  auto const post_until = [&](double now) {
    for (; !messages.empty() && messages.front().time <= now; messages.pop_front()) {
      actions.push_back(messages.front().item);
      if (messages.front().leaves) sent.push_back(messages.front());
    }
    // By then the receiver has ended whatever segment it was in, and has asked for the message.
    for (; !sent.empty() && sent.front().time <= now - longest_segment_ticks; sent.pop_front()) {
      actions.emplace_back(sent.front().item).kind = StageAction::Kind::await;
    }
  };
  for (auto const& timed : schedule[stage]) {
    if (timed.segment.backward && !with_backward) continue;
    post_until(timed.start);
    actions.push_back({StageAction::Kind::run, timed.segment});
  }
  post_until(std::numeric_limits<double>::infinity());
  return actions;
}

std::vector<Repeat> find_repeats(std::vector<StageAction> const& actions, int stages) {
  auto const steady = find_steady_state(actions, 2 * stages);
  if (!steady) return {};
  auto const shortest = static_cast<int>(round_up(most_in_flight(actions), steady->stride));
  // A pipeline packs best when written out, so its loop has to save something.
  auto const least_count = stages == 1 ? 1 : 2;
  std::vector<Repeat> repeats;
  for (int stride = shortest; stride <= most_repeats * shortest; stride += shortest) {
    auto const length = stride * steady->items_per_micro_batch;
    auto const count = (steady->end - steady->begin) / length;
    if (count >= least_count) repeats.push_back({steady->begin, length, count, stride});
  }
  return repeats;
}

}  // namespace keel
