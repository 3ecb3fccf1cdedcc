#pragma once

#include <functional>
#include <keel/launch.hpp>
#include <keel/options.hpp>
#include <keel/places.hpp>
#include <keel/tensor.hpp>
#include <map>
#include <optional>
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

class GraphRewriter;
struct Node;

using SiteRule = std::function<bool(OpSite const&)>;

/// What a mixer keeps of a text's tokens so far, while the text is sampled. Its kernel finds it as
/// the optional operand of this name and updates it in place. A token whose Place has none `before`
/// it starts anew.
struct MixerState {
  std::string name;
  TensorType type;
  bool by_position = false;  // it has an entry for each token, so a text may go back to any of them
};

/// Of an op whose result for a token depends on others of its document. It takes places. If it
/// looks ahead, packing needs its optional input `mask`, which is 0 for padding.
struct Mixer {
  SiteRule looks_ahead = {};  // default: a token sees no later one
  /// For texts of up to `length` tokens. Default: sampling runs the whole text for each token.
  std::function<std::vector<MixerState>(OpSite const&, std::int64_t length)> state = {};
  /// Context ranks store a row's tokens in stripes. By default Keel gathers them and puts them in
  /// order for the node. If set, the kernels read stripes as they are, and this readies the node;
  /// the graph then ends with the nodes before it.
  std::function<void(GraphRewriter&, Node&, int stripes)> read_stripes = {};
  /// In sampling, its kernel takes many texts at once, and not one in each call. A Place's
  /// `example` is then its text's slot, and each state gains a first dimension of slots. But states
  /// by position are pools: the operand `cache_rows`, int32 [slots, length], says where a token's
  /// is.
  bool takes_slots = false;
};

/// Of an op that makes one result for each example from its tokens. It takes places.
struct Reducer {
  int marks_input = -1;  // its entries of ignored_label mark padding and other tokens to skip
  /// For an op that takes no places: the sites at which it only picks each example's first token.
  SiteRule picks_first_token = {};
};

/// How a node treats a token by the length of its example. Where one may be longer than `up_to`,
/// the node gets the optional operand `lengths`: int32 [batch, seq].
struct LengthRule {
  std::int64_t up_to = 0;     // it treats all lengths up to this alike
  bool alike_beyond = false;  // and all greater ones
};

/// Which way a loss or a metric moves as a model improves.
enum class Better { unknown, lower, higher };

/// Of an op that makes a loss or a metric.
struct Loss {
  Better better = Better::unknown;
  /// Its first input is too large to hold whole, like logits, and is made a few tokens at a time.
  bool wide_scores = false;
};

/// Of an op with a matrix that a transform may adapt, as LoRA does.
struct AdaptableWeight {
  int input = 1;
  /// The op multiplies each token's features in its first input by the matrix, and does no more.
  bool is_product = false;
  /// Its kernels take the matrix encoded, as `gemm` does. Others get a copy, decoded for each call.
  bool decodes = false;
};

/// Of an op whose first output holds the indices of each token's highest scores, which are its
/// first input, in fp32. Rounding can flip a near-tie, so `keel check` has one rank follow a
/// layout's choices. The op takes places.
struct DiscreteChoice {
  std::string given_kernel = {};  // writes the other outputs for the choices that the first holds
};

/// What an op's kernels can do beyond the plain contract of Launch.
struct KernelTraits {
  ChoiceRule choose = {};  // picks Launch::variant, for one rank's shapes
  /// If this op's only reader is of a kind listed here and takes it as first input, one kernel may
  /// do both: it gets this node's attrs and inputs, then the reader's other inputs.
  std::map<std::string, std::string> fused = {};
  bool padded_rows = false;  // they honour TensorRef::row_stride in 16-bit operands
  /// The input of which they read only some rows. Its gradient holds -0.0 in every other row, which
  /// survives sums over micro-batches and ranks only where nobody touched the row.
  int sparse_input = -1;
};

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
  /// The input whose entries of ignored_label mark the items that a loss made from this op does not
  /// count.
  int labels_input = -1;
  /// Its int32 inputs are indices below this, so that Keel can refuse data that is not.
  std::function<std::int64_t(OpSite const&)> index_limit = {};
  /// Its outputs hold its inputs' elements unchanged, so indices and labels stay what they are.
  bool only_moves = false;
  /// The mean of its output is the sum of its inputs' means, each times its factor here. Keel takes
  /// a loss apart at such ops, so that each part is averaged over its own counted items.
  std::function<std::vector<double>(OpSite const&)> mean_factors = {};
  /// Inputs that may follow the others, in this order; see <keel/operands.hpp>.
  std::vector<OptionalInput> optional_inputs = {};

  // How it treats tokens: one of these four. With none, examples are padded.

  /// By position: its kernels read where a token is from the operand of <keel/places.hpp>.
  bool takes_places = false;
  /// One by one, wherever it splits by tokens: its kernels never ask where a token is.
  bool position_free = false;
  std::optional<Mixer> mixer = {};
  std::optional<Reducer> reducer = {};

  /// For an op that takes places: whether documents that begin alike get the same results for those
  /// tokens, which random numbers would prevent. If all do, Keel can compute a shared start once.
  SiteRule shares_starts = {};
  std::function<std::optional<LengthRule>(OpSite const&)> by_length = {};
  Loss loss = {};
  std::optional<AdaptableWeight> weight = {};
  std::optional<DiscreteChoice> choice = {};
  KernelTraits kernel = {};
};

/// Completes an op's splits: the places are split like the first output's tokens.
inline std::vector<Split> with_places(OpSite const& site, std::vector<Split> splits) {
  if (!has_places(site.attrs)) return splits;
  for (auto& split : splits) {
    auto const output = split.outputs[0];
    split.inputs.resize(site.inputs.size());
    split.inputs.back() = output.is_split() && output.dim < 2 ? output : Placement::replicated();
  }
  return splits;
}

/// Completes an op's gradients: the places are the last input that each saves.
inline std::vector<Gradient> with_places(OpSite const& site, std::vector<Gradient> gradients) {
  if (!has_places(site.attrs)) return gradients;
  for (auto& gradient : gradients)
    gradient.saved_inputs.push_back(static_cast<int>(site.inputs.size()) - 1);
  return gradients;
}

}  // namespace keel
