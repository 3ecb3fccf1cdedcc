#pragma once

#include <functional>
#include <keel/launch.hpp>
#include <keel/options.hpp>
#include <keel/tensor.hpp>
#include <map>
#include <string>
#include <vector>

namespace keel {

/// One use of an op. Shapes are whole for `infer`, `splits` and `gradients`, and may be one rank's
/// for `flops` and `scratch`. A gradient's rules get the site of its forward node.
struct OpSite {
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;  // empty during `infer`
  Value attrs;
};

/// One way to run an op on parts of its tensors, over one mesh axis. Its gradients follow: split
/// stays split, a replicated input gets a partial gradient, a partial output a replicated one.
struct Split {
  std::vector<Placement> inputs;   // replicated or split
  std::vector<Placement> outputs;  // split or partial
};

/// An output may share its memory with an input of the same size that nobody needs afterwards.
struct InPlace {
  int output = 0;
  int input = 0;
};

using FlopRule = std::function<double(OpSite const&)>;
using ScratchRule = std::function<std::int64_t(OpSite const&, Target const&)>;
using ChoiceRule = std::function<KernelChoice(OpSite const&, Target const&)>;

/// One kernel of an op's backward pass. Its inputs are the gradients of `from`, then
/// `saved_inputs`, then `saved_outputs`. Its outputs are the gradients of `of`, in their tensors'
/// shapes. It runs if any of them is needed, and always writes all.
struct Gradient {
  std::string kernel;  // empty: the output's gradient is passed on as it is
  std::vector<int> of;
  std::vector<int> from = {0};
  std::vector<int> saved_inputs = {};
  std::vector<int> saved_outputs = {};
  bool fp32 = false;         // it writes fp32 whatever the precision, as suits a weight's gradient
  bool accumulates = false;  // it honours TensorRef::accumulate
  std::vector<InPlace> in_place = {};  // by the kernel's own operands
  FlopRule flops = {};                 // default: one for each element written
  ScratchRule scratch = {};
  ChoiceRule choose = {};
};

/// How a fresh parameter is filled.
struct Init {
  enum class Kind { model, constant, normal, uniform };  // model: as the model file's `init` says
  Kind kind = Kind::model;
  double value = 0;  // the constant, the standard deviation, or the bound
};

struct ParameterSpec {
  std::string name;  // "weight"; the node's path goes before it
  Shape shape;
  Role role = Role::matrix;
  Init init = {};
  /// The dimension that each value of a node's `split:` stands for, as in {"column", 0}.
  std::map<std::string, int> split_hints = {};
  /// Dimensions that only a whole divisor may split, such as heads.
  std::vector<int> even_dims = {};
  std::int64_t experts = 0;         // if positive, dimension 0 counts separate matrices
  std::int64_t active_experts = 0;  // how many of them a token uses
};

using TensorId = int;

/// Turns a node of a model file into parameters and primitive nodes.
class NodeBuilder {
 public:
  virtual ~NodeBuilder() = default;
  virtual std::vector<TensorId> const& inputs() const = 0;
  virtual Value const& attrs() const = 0;
  virtual TensorType type(TensorId tensor) const = 0;
  /// The dtype of weights and activations.
  virtual DType precision() const = 0;
  /// A new parameter; or, if the node's option of that name is a text, the tensor that it names.
  virtual TensorId parameter(ParameterSpec const& spec) = 0;
  /// Adds a node without calling its op's `build`, and returns its outputs. `attrs` go as they are.
  virtual std::vector<TensorId> emit(std::string const& op, std::vector<TensorId> inputs,
                                     Value attrs) = 0;
};

/// Where it is given by position, its dtype tells it from the inputs before it.
struct OptionalInput {
  std::string name;
  DType dtype = DType::i32;
};

/// Which way a loss or a metric moves as a model improves.
enum class Better { unknown, lower, higher };

/// What the compiler knows of an op. Its kernel is registered under the same name.
/// Rules report a misuse by throwing InputError; the loader adds the node's name and position.
struct OpDef {
  std::string name;
  std::string summary = {};  // empty: only other ops and the compiler emit it
  Options options = {};
  int min_inputs = 1;  // as written in a model file
  int max_inputs = 1;
  /// Returns the tensors that the node's name stands for. Default: one node of this op.
  std::function<std::vector<TensorId>(NodeBuilder&)> build = {};
  std::function<std::vector<TensorType>(OpSite const&)> infer = {};
  /// The ways to split it over `degree` ranks, best first. Replicating is always allowed.
  /// Default: by examples only.
  std::function<std::vector<Split>(OpSite const&, int degree)> splits = {};
  /// An input that no Gradient covers gets none.
  std::function<std::vector<Gradient>(OpSite const&)> gradients = {};
  FlopRule flops = {};  // default: one for each element written
  ScratchRule scratch = {};
  std::vector<InPlace> in_place = {};
  /// If this op's only reader is of a kind listed here and takes it as first input, one kernel may
  /// do both: it gets this node's attrs and inputs, then the reader's other inputs.
  std::map<std::string, std::string> fused_kernels = {};
  /// Its first input is too large to hold whole, like logits: it is made and used in token chunks.
  bool chunked = false;
  /// The input whose entries of ignored_label mark the items that a loss made from this op does not
  /// count.
  int labels_input = -1;
  /// The input of which it reads only some rows. That gradient holds -0.0 in every other row, which
  /// survives sums over micro-batches and ranks only where nobody touched the row.
  int sparse_input = -1;
  /// Its int32 inputs are indices below this, so that Keel can refuse data that is not.
  std::function<std::int64_t(OpSite const&)> index_limit = {};
  /// Its outputs hold its inputs' elements unchanged, so indices and labels stay what they are.
  bool only_moves = false;
  /// The mean of its output is the sum of its inputs' means, each times its factor here. Keel takes
  /// a loss apart at such ops, so that each part is averaged over its own counted items.
  std::function<std::vector<double>(OpSite const&)> mean_factors = {};
  /// Whether it does no more than take the first token of each example, which packing can find.
  std::function<bool(OpSite const&)> takes_first_token = {};
  /// Inputs that may follow the others, in this order; see <keel/operands.hpp>.
  std::vector<OptionalInput> optional_inputs = {};
  /// Given the operand of <keel/places.hpp>, it does not rely on a token's coordinates.
  bool takes_places = false;
  /// Picks the kernel's Launch::variant, for one rank's shapes.
  ChoiceRule choose = {};
  /// Its kernels, and those of its gradients, honour TensorRef::row_stride in 16-bit operands.
  bool padded_rows = false;
  /// Its kernels never ask where a token is, so its tokens may be packed if it splits by them.
  bool position_free = false;
  /// For an op whose output is a loss or a score.
  Better better = Better::unknown;
};

}  // namespace keel
