#pragma once

#include <map>
#include <memory_resource>
#include <optional>
#include <unordered_map>

#include "plan/rank/bucket_traffic.hpp"
#include "plan/rank/reshard.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

/// Turns a stage's nodes into one rank's instructions, and finds memory for their tensors.
class NodeEmitter {
 public:
  NodeEmitter(ShardedJob const& sharded, StepGraph const& step, Storage const& storage,
              PlanBuilder& builder, BucketTraffic& traffic);

  void begin_segment(int micro_batch);
  void emit(int node);
  /// Nodes [begin, end), which are a TokenLoop.
  void emit_token_loop(int begin, int end);
  void end_segment();
  /// A loop has run on: the tensors made so far are now those of this many micro-batches later.
  void skip(int micro_batches);

  /// A temporary tensor of any micro-batch, which gets memory when first asked for.
  Operand temporary(TensorId tensor, int micro_batch);

 private:
  /// The rows of the local leading dimensions that a token loop is working on.
  struct Round {
    int number = 0;
    Box box;
    std::int64_t first = 0;
    std::int64_t count = 0;
    int token_loop = 0;
    int end_node = 0;
    int extent = -1;
  };
  struct Cached {
    std::shared_ptr<Signature const> signature;
    std::int64_t scratch_bytes = 0;
    ReshardParts parts;
  };
  using Frame = std::pmr::unordered_map<TensorId, Span>;

  std::vector<Round> cut_into_rounds(int token_loop, int end_node) const;
  int extent_of(TensorId tensor);
  TensorRef ref_of(TensorId tensor) const;
  bool stays_in_round(TensorId tensor) const;
  Operand narrowed(Operand whole) const;
  Span memory_of(TensorId tensor, int micro_batch);
  Operand feed(TensorId tensor);
  Operand read(TensorId tensor);
  Operand write(TensorId tensor);
  /// Whether `output` fits the memory of `input`, and `node` is the last to need that.
  bool can_reuse(TensorId output, TensorId input, int node) const;
  /// Lets `output` take over the memory of `input`, if it can.
  bool take_over(TensorId output, TensorId input, int node);
  void share_memory(int node);
  Cached& cached_for(int node);
  void emit_kernel(int node);
  void emit_transfer(StepNode const& node);

  ShardedJob const& sharded_;
  StepGraph const& step_;
  Storage const& storage_;
  PlanBuilder& builder_;
  BucketTraffic& traffic_;
  std::vector<int> producers_;
  std::vector<int> last_readers_;
  std::vector<TensorRef> refs_;
  std::vector<std::vector<Cached>> cached_;  // by node and round
  // A pipeline has an entry for each tensor and micro-batch, which would leave the heap in pieces.
  std::pmr::monotonic_buffer_resource frames_memory_;
  std::pmr::map<int, Frame> frames_{&frames_memory_};  // by micro-batch
  Frame fed_;                                          // in this segment
  Frame round_frame_;                                  // in this round
  std::optional<Round> round_;
  int micro_batch_ = 0;
  std::vector<std::pair<int, int>> leaving_;  // copies off the device, with their layers
};

}  // namespace keel
