#pragma once

#include <set>
#include <string>
#include <vector>

#include "plan/rank/storage.hpp"

namespace keel {

/// Memory, and the part of a tensor that it holds.
struct Operand {
  Span span;
  TensorRef ref;
};

/// A run of elements, seen as a tensor of its own.
Operand flat(Span span, DType dtype);

std::shared_ptr<Signature const> make_signature(Signature signature,
                                                std::vector<Operand> const& inputs,
                                                std::vector<Operand> const& outputs);

/// Appends instructions, and puts a wait before each one that would race with another stream. So
/// asynchronous work overlaps with whatever comes between its start and its first use.
class PlanBuilder {
 public:
  explicit PlanBuilder(Storage const& storage);

  Span temporary(std::string name, Part part, std::int64_t bytes, Space space = Space::device);
  /// One that shrinks at run time as `like` does.
  Span temporary_like(Span like, std::string name, Part part, std::int64_t bytes);
  /// Returns its index, which is the same for equal ones.
  int add_extent(PlannedExtent const& extent);
  Space space_of(Span span) const { return plan_.buffers[span.buffer].space; }

  /// Returns the instruction's index.
  int add(decltype(Instruction::action) action);
  void call(std::shared_ptr<Signature const> signature, std::vector<Operand> const& inputs,
            std::vector<Operand> const& outputs, std::int64_t scratch_bytes = 0, Span state = {});
  /// One of the compiler's own kernels.
  void call(char const* kernel, std::string label, std::vector<Operand> const& inputs,
            std::vector<Operand> const& outputs, std::int64_t scratch_bytes = 0);

  /// Does nothing if the instruction has been waited for already.
  void wait(int instruction);
  void wait_for_all();

  void set_micro_batch(int micro_batch) { micro_batch_ = micro_batch; }
  /// See Instruction::round.
  void set_round(int extent) { round_ = extent; }
  int size() const { return static_cast<int>(plan_.instructions.size()); }
  Plan finish() &&;

 private:
  struct Pending {
    int instruction = 0;
    int stream = 0;
    Span span;
    bool writes = false;
  };

  Plan plan_;
  Span state_;
  int micro_batch_ = 0;
  int round_ = -1;
  std::set<int> in_flight_;
  std::vector<std::vector<Pending>> pending_;  // for each buffer
};

}  // namespace keel
