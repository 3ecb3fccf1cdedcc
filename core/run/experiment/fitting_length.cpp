#include <fmt/core.h>

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/bisect.hpp"
#include "data/needed_length.hpp"
#include "run/experiment/experiment_data.hpp"
#include "run/experiment/objective_graph.hpp"
#include "run/experiment/prompt_data.hpp"
#include "spec/json.hpp"
#include "store/hub_tower.hpp"

namespace keel {
namespace {

constexpr std::int64_t usual_window = 1024;  // TRL's
constexpr std::int64_t longest_chosen_document = 8192;

/// The lengths at which a model can be built: multiples of some unit, up to some limit.
class ModelLengths {
 public:
  ModelLengths(Spec const& spec, ModelSource const& model, Catalog const& catalog)
      : spec_(spec), model_(model), catalog_(catalog) {
    if (takes(std::nullopt)) return;
    constexpr std::int64_t largest_unit = 1 << 12;
    for (unit_ = 1; unit_ <= largest_unit; unit_ *= 2) {
      if (takes(unit_)) return;
    }
    built(1);  // says what is wrong with the model
  }

  bool needs_one() const { return unit_ > 0; }
  ModelInputs inputs() const {
    return ModelInputs(built(needs_one() ? std::optional(unit_) : std::nullopt));
  }

  /// The shortest that holds `wanted` or, if there is none, the longest.
  std::int64_t nearest(std::int64_t wanted) const {
    auto const units = ceil_div(wanted, unit_);
    if (takes(units * unit_)) return units * unit_;
    return unit_ *
           last_index_where(units, [&](std::int64_t count) { return takes(count * unit_); });
  }

 private:
  Graph built(std::optional<std::int64_t> seq) const {
    return objective_graph(model_, spec_, 1, seq, catalog_);
  }

  bool takes(std::optional<std::int64_t> seq) const {
    try {
      built(seq);
      return true;
    } catch (InputError const&) {
      return false;
    }
  }

  Spec const& spec_;
  ModelSource const& model_;
  Catalog const& catalog_;
  std::int64_t unit_ = 0;  // 0 if the model needs no length
};

/// No more than the length that a published model was trained for.
std::int64_t within_context(std::int64_t length, ModelSource const& model) {
  auto const config = model.hub_files.find("config.json");
  if (config == model.hub_files.end()) return length;
  auto const own = HubTower(model.definition).own_config(parse_json(config->second, config->first));
  auto const& context = own["max_position_embeddings"];
  bool const is_known = context.kind() == Value::Kind::integer && context.integer() > 0;
  return is_known ? std::min(length, context.integer()) : length;
}

[[noreturn]] void ask_for_length(DataSpec const& data, std::string const& reason) {
  throw InputError(data.train.position(),
                   fmt::format("data.seq_len has to be set, since {}.", reason));
}

}  // namespace

bool has_text_rows(Spec const& spec, ModelSource const& model, Catalog const& catalog) {
  return has_text_rows(spec.data, ModelLengths(spec, model, catalog).inputs());
}

std::int64_t fitting_seq_len(Spec const& spec, ModelSource const& model, Tokenizer const& tokenizer,
                             Catalog const& catalog) {
  auto const& data = spec.data;
  ModelLengths const lengths(spec, model, catalog);
  auto const inputs = lengths.inputs();
  if (!lengths.needs_one()) return 0;
  if (inputs.find(InputRole::ids) < 0 && inputs.find(InputRole::labels) < 0)
    ask_for_length(data, "this model has no labels that could keep padding out of its loss");

  auto const needed = needed_length(
      data, tokenizer, inputs, spec.train.seed,
      with_reward_checks(
          {.classes = model.classes, .text_objection = text_objection(data, model, inputs)}, spec,
          catalog));
  // Text goes on in the next example, so it loses nothing to a shorter length.
  auto const for_text = within_context(std::max(std::min(needed.document, longest_chosen_document),
                                                std::min(needed.window, usual_window)),
                                       model);
  auto const wanted = std::max(needed.row, for_text);
  if (wanted == 0) ask_for_length(data, "data.train has no lengths of its own");
  auto const length = lengths.nearest(wanted);
  if (length >= needed.row) return length;
  throw InputError(needed.where_row_is(),
                   fmt::format("this row has {} tokens, and the model takes up to {}. Shorten the "
                               "long rows or, to have them cut, pass data.seq_len={}",
                               needed.row, length, length));
}

}  // namespace keel
