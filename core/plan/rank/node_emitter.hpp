#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "plan/rank/bucket_traffic.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

/// Turns a stage's nodes into one rank's instructions, and finds memory for their tensors.
class NodeEmitter {
 public:
  NodeEmitter(Design const& design, StepGraph const& step, Storage const& storage,
              PlanBuilder& builder, BucketTraffic& traffic);

  void begin_segment(int micro_batch);
  void emit(int node);
  /// Nodes [begin, end), once for each chunk of tokens.
  void emit_head(int begin, int end);
  void end_segment();

  /// A temporary tensor of any micro-batch, which gets memory when first asked for.
  Operand temporary(TensorId tensor, int micro_batch);

 private:
  /// The rows of the local leading dimensions that the head is working on.
  struct Tokens {
    int number = 0;
    Window window;
    std::int64_t first = 0;
    std::int64_t count = 0;
    int end_node = 0;
  };
  struct Cached {
    std::shared_ptr<Signature const> signature;
    std::int64_t scratch_bytes = 0;
  };

  std::vector<Tokens> cut_tokens(TensorId logits, int end_node) const;
  TensorRef ref_of(TensorId tensor) const;
  bool stays_in_head(TensorId tensor) const;
  Operand narrowed(Operand whole) const;
  Operand feed(TensorId tensor);
  Operand read(TensorId tensor);
  Operand write(TensorId tensor);
  /// Lets `output` take over the memory of `input`, if `node` is the last to need it.
  bool take_over(TensorId output, TensorId input, int node);
  void share_memory(int node);
  void emit_kernel(int node);
  void emit_transfer(StepNode const& node);

  Design const& design_;
  StepGraph const& step_;
  Storage const& storage_;
  PlanBuilder& builder_;
  BucketTraffic& traffic_;
  std::vector<int> producers_;
  std::vector<int> last_readers_;
  std::vector<TensorRef> refs_;
  std::map<std::pair<int, int>, Cached> calls_;               // by node and chunk of tokens
  std::map<int, std::unordered_map<TensorId, Span>> frames_;  // by micro-batch
  std::unordered_map<TensorId, Span> fed_;                    // in this segment
  std::unordered_map<TensorId, Span> head_frame_;             // in this chunk of tokens
  std::optional<Tokens> tokens_;
  int micro_batch_ = 0;
  std::vector<std::pair<int, int>> leaving_;  // copies off the device, with their layers
};

}  // namespace keel
