#include "data/tokenizer/framing.hpp"

#include "data/tokenizer/description.hpp"

namespace keel {
namespace {

/// BERT and RoBERTa name each of their tokens as [spelling, id].
Tokens named_token(Value const& step, std::string const& key) {
  auto const& pair = field_of(step, key).items();
  if (pair.size() != 2) throw InputError(step.position(), "\"" + key + "\" is not [token, id].");
  return {token_of(pair[1])};
}

}  // namespace

Framing::Framing(Value const& stage) {
  using Kind = Slot::Kind;
  bool framed = false;
  for (auto const& step : stage_steps(stage, "processors")) {
    auto const& type = type_of(step);
    if (type == "ByteLevel") continue;  // it only moves offsets
    if (framed) refuse_step(step, "a second template in the post_processor", "room for one");
    framed = true;
    if (type == "TemplateProcessing") {
      single_ = read_template(step, "single");
      pair_ = read_template(step, "pair");
    } else if (type == "BertProcessing" || type == "RobertaProcessing") {
      auto const separator = named_token(step, "sep");
      single_ = {{Kind::special, 0, named_token(step, "cls")},
                 {Kind::first},
                 {Kind::special, 0, separator}};
      pair_ = single_;
      bool const roberta = type == "RobertaProcessing";
      if (roberta) pair_.push_back(single_.back());
      Token const second_type = roberta ? 0 : 1;
      pair_.push_back({Kind::second, second_type});
      pair_.push_back({Kind::special, second_type, separator});
    } else {
      refuse_step(step, "the post_processor " + type,
                  "TemplateProcessing, BertProcessing, RobertaProcessing and ByteLevel");
    }
  }
}

std::vector<Framing::Slot> Framing::read_template(Value const& step, std::string const& key) {
  std::vector<Slot> slots;
  for (auto const& item : field_of(step, key).items()) {
    bool const special = item["Sequence"].is_null();
    auto const& entry = field_of(item, special ? "SpecialToken" : "Sequence");
    auto const& name = field_of(entry, "id").text();
    Slot slot{.type = token_of(field_of(entry, "type_id"))};
    if (special) {
      auto const& token = field_of(field_of(step, "special_tokens"), name);
      for (auto const& id : field_of(token, "ids").items()) slot.ids.push_back(token_of(id));
    } else {
      slot.kind = name == "A" ? Slot::Kind::first : Slot::Kind::second;
    }
    slots.push_back(std::move(slot));
  }
  return slots;
}

Framed Framing::apply(Tokens const& first, Tokens const* second) const {
  Framed framed;
  for (auto const& slot : second != nullptr ? pair_ : single_) {
    auto const* ids = &slot.ids;
    if (slot.kind == Slot::Kind::first) ids = &first;
    if (slot.kind == Slot::Kind::second && second != nullptr) ids = second;
    framed.ids.insert(framed.ids.end(), ids->begin(), ids->end());
    framed.types.resize(framed.ids.size(), slot.type);
  }
  return framed;
}

}  // namespace keel
