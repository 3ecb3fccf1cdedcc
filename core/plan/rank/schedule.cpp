#include "plan/rank/schedule.hpp"

#include <algorithm>
#include <deque>

#include "plan/rank/node_emitter.hpp"
#include "plan/rank/update.hpp"
#include "plan/step_kernels.hpp"

namespace keel {
namespace {

/// The nodes of one chunk's forward or backward pass, and the buckets that they touch.
struct SegmentNodes {
  std::vector<int> nodes;
  std::vector<int> reads;
  std::map<int, int> last_writer;  // for each bucket that gets gradients
};

struct Message {
  int time = 0;
  int transfer = 0;
  int micro_batch = 0;
};

class StepWriter {
 public:
  StepWriter(StepGraph const& step, Design const& design, Timetable const& timetable,
             Storage const& storage, Purpose purpose)
      : step_(step),
        design_(design),
        storage_(storage),
        purpose_(purpose),
        trains_(purpose == Purpose::train),
        builder_(storage),
        traffic_(design, storage, builder_),
        emitter_(design, step, storage, builder_, traffic_),
        segments_(2 * design.arrangement.chunks),
        final_run_(storage.buckets.size(), -1) {
    for (auto const& timed : timetable[storage.stage]) {
      if (trains_ || !timed.segment.backward) order_.push_back(timed);
    }
    sort_nodes();
    collect_messages(timetable);
  }

  Scheduled run() && {
    builder_.call(step_kernels::clear, "totals", {}, {flat(storage_.program.totals, DType::f64)});
    if (purpose_ != Purpose::count) traffic_.begin_step();
    Loop loop;
    auto const micro_batches = design_.job.batching.micro_batches;
    if (design_.arrangement.plain_order && micro_batches > 2) {
      // All but the first and last micro-batch are alike, so a plan's size does not depend on them.
      int const each = trains_ ? 2 : 1;
      run_segments(0, each);
      traffic_.settle();
      loop.begin = builder_.size();
      run_segments(each, 2 * each);
      traffic_.settle();
      loop = {loop.begin, builder_.size(), micro_batches - 2};
      run_segments((micro_batches - 1) * each, micro_batches * each);
    } else {
      run_segments(0, static_cast<int>(order_.size()));
    }
    post_messages(std::numeric_limits<int>::max());
    builder_.set_micro_batch(0);
    drop_repeated_totals();
    if (trains_) traffic_.end_backward();

    auto const update_begins = builder_.size();
    if (trains_) {
      emit_update(builder_, design_, storage_);
    } else {
      emit_sum_over_ranks(builder_, storage_.seat, "totals", storage_.program.totals);
    }
    if (purpose_ == Purpose::count) {
      builder_.add(Copy{storage_.program.totals, storage_.program.counts});
    }
    auto plan = std::move(builder_).finish();
    plan.loop = loop;
    plan.examples_per_micro_batch = design_.job.batching.all_ranks;
    return {std::move(plan), update_begins};
  }

 private:
  SegmentNodes& segment(int chunk, bool backward) {
    return segments_[2 * chunk + (backward ? 1 : 0)];
  }

  int bucket_of(TensorId tensor) const {
    return storage_.position_of[design_.buckets.bucket_of[step_.tensors[tensor].index]];
  }

  void sort_nodes() {
    for (int index = 0; index < std::ssize(step_.nodes); ++index) {
      auto const& node = step_.nodes[index];
      auto& into = segment(node.chunk, node.in_backward());
      into.nodes.push_back(index);
      for (auto const input : node.inputs) {
        if (step_.tensors[input].kind != StepTensor::Kind::parameter) continue;
        auto const bucket = bucket_of(input);
        if (std::count(into.reads.begin(), into.reads.end(), bucket) == 0)
          into.reads.push_back(bucket);
      }
      for (auto const output : node.outputs) {
        if (step_.tensors[output].kind != StepTensor::Kind::parameter_gradient) continue;
        into.last_writer[bucket_of(output)] = index;
      }
    }
    for (int run = 0; run < std::ssize(order_); ++run) {
      auto const& [chunk, micro_batch, backward, half] = order_[run].segment;
      for (auto const& [bucket, node] : segment(chunk, backward).last_writer)
        final_run_[bucket] = run;
    }
  }

  /// All stages post their messages in the order of the timetable, so that none can wait in a ring.
  void collect_messages(Timetable const& timetable) {
    auto const& arrangement = design_.arrangement;
    for (int stage = 0; stage < std::ssize(timetable); ++stage) {
      for (auto const& timed : timetable[stage]) {
        for (int index = 0; index < std::ssize(step_.transfers); ++index) {
          auto const& transfer = step_.transfers[index];
          bool const concerns_us = stage == storage_.stage ||
                                   arrangement.stage_of_chunk(transfer.to_chunk) == storage_.stage;
          if (concerns_us && transfer.from_chunk == timed.segment.chunk &&
              transfer.backward == timed.segment.backward) {
            messages_.push_back({timed.finish, index, timed.segment.micro_batch});
          }
        }
      }
    }
    std::stable_sort(messages_.begin(), messages_.end(),
                     [](Message const& a, Message const& b) { return a.time < b.time; });
  }

  void post(Message const& message) {
    auto const& transfer = step_.transfers[message.transfer];
    auto const sender = design_.arrangement.stage_of_chunk(transfer.from_chunk);
    auto const receiver = design_.arrangement.stage_of_chunk(transfer.to_chunk);
    bool const sends = sender == storage_.stage;
    auto const mine = emitter_.temporary(sends ? transfer.from : transfer.to, message.micro_batch);
    if (sender == receiver) {
      builder_.add(Copy{mine.span, emitter_.temporary(transfer.to, message.micro_batch).span});
      return;
    }
    auto const instruction =
        builder_.add(Collective{step_.tensors[transfer.from].name,
                                sends ? Collective::Kind::send : Collective::Kind::receive,
                                design_.arrangement.stage_axis,
                                {sends ? receiver : sender},
                                mine.ref.type.dtype,
                                {elements(mine.ref.type.shape)},
                                {},
                                sends ? mine.span : Span{},
                                sends ? Span{} : mine.span});
    if (sends) sent_.emplace_back(message.time, instruction);
  }

  void post_messages(int now) {
    for (; !messages_.empty() && messages_.front().time <= now; messages_.pop_front()) {
      post(messages_.front());
    }
    // By then the receiver has ended whatever segment it was in, and has asked for the message.
    for (; !sent_.empty() && sent_.front().first <= now - longest_segment_ticks;
         sent_.pop_front()) {
      builder_.wait(sent_.front().second);
    }
  }

  void run_segments(int begin, int end) {
    for (int run = begin; run < end; ++run) {
      post_messages(order_[run].start);
      run_segment(run);
    }
  }

  void run_segment(int run) {
    auto const& [chunk, micro_batch, backward, half] = order_[run].segment;
    auto const& work = segment(chunk, backward);
    std::multimap<int, int> completed_by;
    for (auto const& [bucket, node] : work.last_writer) completed_by.emplace(node, bucket);
    emitter_.begin_segment(micro_batch);
    traffic_.begin_segment(work.reads);
    for (auto next = work.nodes.begin(); next != work.nodes.end();) {
      auto const first = *next++;
      if (auto const region = step_.nodes[first].region; region >= 0) {
        while (next != work.nodes.end() && step_.nodes[*next].region == region) ++next;
        emitter_.emit_region(first, next[-1] + 1);
      } else {
        emitter_.emit(first);
      }
      while (!completed_by.empty() && completed_by.begin()->first <= next[-1]) {
        auto const bucket = completed_by.begin()->second;
        traffic_.gradients_added(bucket, final_run_[bucket] == run);
        completed_by.erase(completed_by.begin());
      }
    }
    emitter_.end_segment();
  }

  /// Where ranks computed the same items, only the first one's total may enter the sum.
  void drop_repeated_totals() {
    for (auto const& tensor : step_.tensors) {
      if (tensor.kind != StepTensor::Kind::total) continue;
      for (int axis = 0; axis < std::ssize(tensor.placements); ++axis) {
        if (axis == design_.arrangement.stage_axis || tensor.placements[axis].is_partial() ||
            storage_.seat.coordinates[axis] == 0) {
          continue;
        }
        auto const total = subspan(storage_.program.totals, DType::f64, 2 * tensor.index, 2);
        builder_.call(step_kernels::clear, tensor.name + ":drop", {}, {flat(total, DType::f64)});
        break;
      }
    }
  }

  StepGraph const& step_;
  Design const& design_;
  Storage const& storage_;
  Purpose purpose_;
  bool trains_;
  PlanBuilder builder_;
  BucketTraffic traffic_;
  NodeEmitter emitter_;
  std::vector<SegmentNodes> segments_;
  std::vector<TimedSegment> order_;
  std::vector<int> final_run_;  // for each bucket, the last place in the order that adds to it
  std::deque<Message> messages_;
  std::deque<std::pair<int, int>> sent_;  // times and instructions
};

}  // namespace

Scheduled schedule(StepGraph const& step, Design const& design, Timetable const& timetable,
                   Storage const& storage, Purpose purpose) {
  return StepWriter(step, design, timetable, storage, purpose).run();
}

}  // namespace keel
