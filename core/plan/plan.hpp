#pragma once

#include <functional>
#include <keel/launch.hpp>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/arithmetic.hpp"

namespace keel {

/// Buffers start on multiples of this.
constexpr std::int64_t buffer_alignment = 256;

constexpr std::int64_t aligned(std::int64_t bytes) { return round_up(bytes, buffer_alignment); }

/// What `keel plan` files a buffer under.
enum class Part { parameters, gradients, optimizer_state, activations, buffers, scratch };

struct Buffer {
  std::string name;
  Space space = Space::device;
  Part part = Part::activations;
  std::int64_t bytes = 0;
  /// Persistent buffers come first, and have the same index and offset in every plan of a program.
  bool persistent = false;
  std::int64_t offset = 0;  // in its arena, once allocated
};

/// A number of tokens that is planned for its bound, and known only when a micro-batch runs.
struct PlannedExtent {
  Extent follows = Extent::tokens;
  std::int64_t bound = 0;  // the planned tokens
  /// Set for a round of a token loop: it has the tokens from here on of a rank's part.
  std::int64_t first = -1;
  std::int64_t parts = 1;  // how many ranks share the tokens, for a round
};

/// Some bytes of a buffer.
struct Span {
  int buffer = -1;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  /// If set, the bytes, and the offset from `anchor`, shrink with this one of Plan::extents.
  int extent = -1;
  std::int64_t anchor = 0;
};

/// The part of a Call that is the same for every micro-batch.
struct Signature {
  std::string label;   // the node's name, for profiles
  std::string kernel;  // its name in the catalog, unless `function` is set
  Kernel const* function = nullptr;
  Value attrs;
  std::uint64_t node_key = 0;
  std::vector<TensorRef> inputs;  // without data
  std::vector<TensorRef> outputs;
  double flops = 0;
  bool replay = false;
  /// Runs on the host, on host memory, once the compute stream has caught up.
  bool on_host = false;
  KernelChoice choice = {};
  /// If it sees packed documents: its FLOPs when they have this length. `flops` is for the longest.
  std::function<double(std::int64_t)> flops_for_documents = {};
};

/// Runs a kernel on the compute stream.
struct Call {
  std::shared_ptr<Signature const> signature;
  std::vector<Span> inputs;
  std::vector<Span> outputs;
  std::uint32_t accumulate = 0;  // one bit for each output
  Span scratch = {};
  Span state = {};  // the StepState
};

/// Copies between any two spaces, on the compute stream or, if `async`, on the copy stream.
struct Copy {
  Span from;
  Span to;
  bool async = false;
  /// The running micro-batch's number times these is added to the offsets.
  std::int64_t from_stride = 0;
  std::int64_t to_stride = 0;
};

/// Runs on its mesh axis's communication stream, on device memory. On a CPU, sums go in the order
/// of `members`, in fp32 or wider.
struct Collective {
  enum class Kind {
    all_reduce,      // counts = {elements}; `from` may be `to`
    all_gather,      // counts[i] elements come from member i; `from` may be its place in `to`
    reduce_scatter,  // counts[i] elements go to member i; `to` may be its place in `from`
    all_to_all,      // counts[i] go to member i, and receive_counts[i] come from it
    send,            // members = {peer}, counts = {elements}; may block until the peer receives
    receive,
  };
  std::string label;
  Kind kind = Kind::all_reduce;
  int axis = 0;
  /// Rising coordinates on the axis. Empty: all of them.
  std::vector<int> members = {};
  DType dtype = DType::f32;
  std::vector<std::int64_t> counts = {};  // some may be zero
  std::vector<std::int64_t> receive_counts = {};
  Span from = {};
  Span to = {};
};

/// The compute stream goes on only when that asynchronous instruction has finished.
struct Wait {
  int instruction = 0;
};

/// Each stream runs its instructions in order. One on another stream starts after all the compute
/// work before it, and has exactly one Wait.
struct Instruction {
  std::variant<Call, Copy, Collective, Wait> action;
  int micro_batch = 0;
  int round = -1;  // if set, it is skipped while this one of Plan::extents has no tokens
};

/// What an iteration of a loop leaves to the next, in the place of what was there when the loop
/// began.
struct Carried {
  int before = 0;
  int after = 0;
};

/// Instructions [begin, end) run `count` times, with micro-batch numbers `stride` higher each time.
struct Loop {
  int begin = 0;
  int end = 0;
  int count = 0;
  int stride = 1;
  /// In flight at either end: in later iterations, the Wait for `before` means the last `after`.
  std::vector<Carried> instructions = {};
  std::vector<Carried> buffers = {};  // alive at either end; each pair has one offset
};

struct ArenaSizes {
  std::int64_t device = 0;
  std::int64_t host = 0;
  std::int64_t disk = 0;
};

/// What one rank does in one step.
struct Plan {
  std::string name;  // of its Purpose
  std::vector<Buffer> buffers;
  std::vector<Instruction> instructions;
  Loop loop;
  /// The instructions from here on work on the totals of the step; in training, they are the
  /// update.
  int update_begins = 0;
  std::int64_t examples_per_micro_batch = 0;  // over all ranks
  ArenaSizes arenas;
  std::vector<PlannedExtent> extents;
};

/// Device memory that each axis of several ranks gets, to receive what it has to add up.
constexpr std::int64_t collective_staging_bytes = std::int64_t{2} << 20;
/// Host memory through which a GPU reaches the disk, and the host reads and writes state.
constexpr std::int64_t transfer_staging_bytes = std::int64_t{4} << 20;

}  // namespace keel
