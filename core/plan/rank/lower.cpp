#include "plan/rank/lower.hpp"

#include <algorithm>
#include <deque>
#include <set>

#include "plan/rank/allocate.hpp"
#include "plan/rank/close_loop.hpp"
#include "plan/rank/node_emitter.hpp"
#include "plan/rank/stage_actions.hpp"
#include "plan/rank/update.hpp"
#include "plan/step_kernels.hpp"

namespace keel {
namespace {

/// The nodes of one kind of segment, and the buckets that they touch.
struct SegmentNodes {
  std::vector<int> nodes;
  std::vector<int> reads;
  std::map<std::pair<int, int>, int> last_writer;  // for each bucket and use that gets gradients
  std::set<int> means;                             // that it adds to
};

class StepWriter {
 public:
  StepWriter(StepGraph const& step, ShardedJob const& sharded,
             std::vector<StageAction> const& actions, Storage const& storage,
             Purpose const& purpose)
      : step_(step),
        sharded_(sharded),
        actions_(actions),
        storage_(storage),
        purpose_(purpose),
        builder_(storage),
        traffic_(sharded, storage, builder_),
        emitter_(sharded, step, storage, builder_, traffic_),
        final_item_(storage.buckets.size(), -1) {
    std::set<SegmentNodes const*> seen;
    for (auto index = static_cast<int>(actions.size()); index-- > 0;) {
      if (actions[index].kind != StageAction::Kind::run) continue;
      auto const& work = nodes_of(actions[index].segment);
      if (!seen.insert(&work).second) continue;
      for (auto const& [written, node] : work.last_writer)
        final_item_[written.first] = std::max(final_item_[written.first], index);
    }
  }

  Plan run(Repeat const& repeat) && {
    builder_.call(step_kernels::clear, "totals", {}, {flat(storage_.program.totals, DType::f64)});
    if (sharded_.job.batching.same_bits && purpose_.means != nullptr)
      leaf_totals_.emplace(sharded_, storage_, builder_);
    if (!purpose_.only_counts) traffic_.begin_step();
    Loop loop{.count = repeat.count};
    if (repeat.count > 0) {
      loop.stride = repeat.stride;
      do_items(0, repeat.begin);
      loop.begin = end_of_iteration();
      do_items(repeat.begin, repeat.begin + repeat.length);
      loop.end = end_of_iteration();
      emitter_.skip((repeat.count - 1) * repeat.stride);
    }
    do_items(repeat.begin + repeat.count * repeat.length, static_cast<int>(actions_.size()));
    builder_.set_micro_batch(0);
    drop_repeated_totals();
    if (purpose_.trains) traffic_.end_backward();
    if (leaf_totals_) leaf_totals_->add_up();

    auto const update_begins = builder_.size();
    if (purpose_.trains) {
      emit_update(builder_, sharded_, storage_);
    } else if (!leaf_totals_) {
      emit_sum_over_ranks(builder_, storage_.coord, "totals", storage_.program.totals);
    }
    if (purpose_.only_counts) {
      builder_.add(Copy{storage_.program.totals, storage_.program.counts});
    }
    auto plan = std::move(builder_).finish();
    plan.loop = loop;
    plan.examples_per_micro_batch = sharded_.job.batching.all_ranks;
    plan.name = purpose_.name;
    plan.update_begins = update_begins;
    return plan;
  }

 private:
  int bucket_of(TensorId tensor) const {
    return storage_.position_of[sharded_.buckets.bucket_of[step_.tensors[tensor].index]];
  }

  SegmentNodes const& nodes_of(Segment const& segment) {
    auto const [entry, is_new] =
        segments_.try_emplace({segment.chunk, segment.backward, segment.half});
    auto& into = entry->second;
    for (int index = 0; is_new && index < std::ssize(step_.nodes); ++index) {
      auto const& node = step_.nodes[index];
      if (node.chunk != segment.chunk || !runs(segment, node.phase)) continue;
      into.nodes.push_back(index);
      for (auto const input : node.inputs) {
        if (step_.tensors[input].kind != StepTensor::Kind::parameter) continue;
        auto const bucket = bucket_of(input);
        if (std::ranges::count(into.reads, bucket) == 0) into.reads.push_back(bucket);
      }
      for (auto const output : node.outputs) {
        auto const& tensor = step_.tensors[output];
        if (node.kernel == step_kernels::total || node.kernel == step_kernels::count)
          into.means.insert(tensor.index);
        if (tensor.kind == StepTensor::Kind::parameter_gradient)
          into.last_writer[{bucket_of(output), tensor.use}] = index;
      }
    }
    return into;
  }

  int end_of_iteration() {
    traffic_.finish_reductions();
    // A pipeline cannot wait for its messages here, so its loop carries them.
    if (sharded_.mesh_layout.stages == 1) builder_.wait_for_all();
    return builder_.size();
  }

  void do_items(int begin, int end) {
    for (int index = begin; index < end; ++index) {
      auto const& item = actions_[index];
      builder_.set_micro_batch(item.segment.micro_batch);
      switch (item.kind) {
        case StageAction::Kind::run: run_segment(index); break;
        case StageAction::Kind::post:
          post(step_.transfers[item.transfer], item.segment.micro_batch);
          break;
        case StageAction::Kind::await: builder_.wait(sent_.front()); sent_.pop_front();
      }
    }
  }

  void post(Transfer const& transfer, int micro_batch) {
    auto const sender = sharded_.mesh_layout.stage_of_chunk(transfer.from_chunk);
    auto const receiver = sharded_.mesh_layout.stage_of_chunk(transfer.to_chunk);
    bool const sends = sender == storage_.stage;
    auto const mine = emitter_.temporary(sends ? transfer.from : transfer.to, micro_batch);
    if (sender == receiver) {
      builder_.add(Copy{mine.span, emitter_.temporary(transfer.to, micro_batch).span});
      return;
    }
    auto const instruction =
        builder_.add(Collective{step_.tensors[transfer.from].name,
                                sends ? Collective::Kind::send : Collective::Kind::receive,
                                sharded_.mesh_layout.stage_axis,
                                {sends ? receiver : sender},
                                mine.ref.type.dtype,
                                {elements(mine.ref.type.shape)},
                                {},
                                sends ? mine.span : Span{},
                                sends ? Span{} : mine.span});
    if (sends) sent_.push_back(instruction);
  }

  void run_segment(int item) {
    auto const& segment = actions_[item].segment;
    auto const& work = nodes_of(segment);
    std::multimap<int, std::pair<int, int>> completed_by;
    for (auto const& [written, node] : work.last_writer) completed_by.emplace(node, written);
    emitter_.begin_segment(segment.micro_batch);
    traffic_.begin_segment(work.reads);
    for (auto next = work.nodes.begin(); next != work.nodes.end();) {
      auto const first = *next++;
      if (auto const token_loop = step_.nodes[first].token_loop; token_loop >= 0) {
        while (next != work.nodes.end() && step_.nodes[*next].token_loop == token_loop) ++next;
        emitter_.emit_token_loop(first, next[-1] + 1);
      } else {
        emitter_.emit(first);
      }
      while (!completed_by.empty() && completed_by.begin()->first <= next[-1]) {
        auto const [bucket, use] = completed_by.begin()->second;
        traffic_.gradients_added(bucket, use, final_item_[bucket] == item);
        completed_by.erase(completed_by.begin());
      }
    }
    emitter_.end_segment();
    for (auto const mean : work.means) {
      if (leaf_totals_) leaf_totals_->set_aside(mean);
    }
  }

  /// Where ranks computed the same items, only the first one's total may enter the sum.
  void drop_repeated_totals() {
    for (auto const& tensor : step_.tensors) {
      if (tensor.kind != StepTensor::Kind::total) continue;
      for (int axis = 0; axis < std::ssize(tensor.placements); ++axis) {
        if (axis == sharded_.mesh_layout.stage_axis || tensor.placements[axis].is_partial() ||
            storage_.coord.coordinates[axis] == 0) {
          continue;
        }
        auto const total = subspan(storage_.program.totals, DType::f64, 2 * tensor.index, 2);
        builder_.call(step_kernels::clear, tensor.name + ":drop", {}, {flat(total, DType::f64)});
        break;
      }
    }
  }

  StepGraph const& step_;
  ShardedJob const& sharded_;
  std::vector<StageAction> const& actions_;
  Storage const& storage_;
  Purpose purpose_;
  PlanBuilder builder_;
  BucketTraffic traffic_;
  NodeEmitter emitter_;
  std::optional<LeafTotals> leaf_totals_;
  std::map<std::tuple<int, bool, std::optional<Phase>>, SegmentNodes> segments_;
  std::vector<int> final_item_;  // for each bucket, the last one that adds to it
  std::deque<int> sent_;         // instructions, not yet waited for
};

/// Whether gaps take so little of the device arena that a longer loop could gain nothing.
bool is_tight(Plan const& plan) {
  auto const live = live_device_bytes(plan);
  return plan.arenas.device - live <= live / 100;
}

}  // namespace

Plan lower(StepGraph const& step, ShardedJob const& sharded, PipelineSchedule const& schedule,
           Storage const& storage, Purpose const& purpose) {
  auto const actions =
      stage_actions(step, sharded.mesh_layout, schedule, storage.stage, purpose.trains);
  return StepWriter(step, sharded, actions, storage, purpose).run({});
}

Plan lower_and_allocate(StepGraph const& step, ShardedJob const& sharded,
                        PipelineSchedule const& schedule, Storage const& storage,
                        Purpose const& purpose) {
  auto const actions =
      stage_actions(step, sharded.mesh_layout, schedule, storage.stage, purpose.trains);
  std::optional<Plan> best;
  for (auto const& repeat : find_repeats(actions, sharded.mesh_layout.stages)) {
    auto made = StepWriter(step, sharded, actions, storage, purpose).run(repeat);
    if (!close_loop(made)) continue;
    made = allocate(std::move(made));
    if (!best || made.arenas.device < best->arenas.device) best = std::move(made);
    // A stage's chunks hold different numbers of micro-batches, and no one iteration suits them
    // all.
    bool const interleaves = sharded.mesh_layout.chunks > sharded.mesh_layout.stages;
    if (!interleaves || best->loop.buffers.empty() || is_tight(*best)) break;
  }
  if (best) return std::move(*best);
  return allocate(StepWriter(step, sharded, actions, storage, purpose).run({}));
}

}  // namespace keel
