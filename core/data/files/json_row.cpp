#include "data/files/json_row.hpp"

#include <fmt/core.h>

#include <set>

#include "base/suggest.hpp"
#include "data/files/json_walk.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

class RowBuilder : public JsonVisitor {
 public:
  explicit RowBuilder(JsonRow& row) : row_(row) {}

  void item(JsonPath path, JsonItem const& item) override {
    if (path.empty()) {
      if (item.kind == Kind::map) return;
      throw InputError(
          row_.where,
          fmt::format(R"(this row is {}; it has to be an object, as in {{"text": "..."}}.)",
                      describe_json(item.kind)));
    }
    if (path.size() == 1) {
      if (item.kind == Kind::null) return;
      start_field(path[0].key, item);
    }
    if (path.size() > 1 && path[0].key == "messages") add_to_messages(path, item);
    if (field_->numeric) add_number(path.size() - 1, item);
  }

  void close(JsonPath path) override {
    if (path.size() == 2 && path[0].key == "messages" && !has_content_) {
      fault(path, "has no \"content\"");
    }
    if (path.empty() || !field_->numeric) return;
    auto& length = field_->shape[path.size() - 1];
    if (length >= 0 && length != lengths_.back()) field_->numeric = false;
    length = lengths_.back();
    lengths_.pop_back();
  }

 private:
  void start_field(std::string const& name, JsonItem const& item) {
    auto const [entry, fresh] = row_.fields.try_emplace(name);
    if (!fresh) throw InputError(row_.where, fmt::format("this row has \"{}\" twice.", name));
    field_ = &entry->second;
    field_->kind = item.kind;
    field_->text = item.text;
    lengths_.clear();
  }

  void add_number(std::size_t depth, JsonItem const& item) {
    if (depth > 0) ++lengths_.back();
    auto& shape = field_->shape;
    if (item.kind == Kind::list && (depth < shape.size() || field_->numbers.empty())) {
      if (depth == shape.size()) shape.push_back(-1);
      lengths_.push_back(0);
    } else if ((item.kind == Kind::integer || item.kind == Kind::number ||
                item.kind == Kind::boolean) &&
               depth == shape.size()) {
      field_->numbers.push_back(item.number);
    } else {
      field_->numeric = false;
    }
  }

  void add_to_messages(JsonPath path, JsonItem const& item) {
    if (path.size() == 2) {
      row_.messages.emplace_back();
      has_content_ = false;
      if (item.kind != Kind::map) fault(path, "is " + describe_json(item.kind));
      return;
    }
    auto const& key = path[2].key;
    if (path.size() == 4 && key == "tool_calls") fault(path, "has tool calls");
    if (path.size() != 3 || (key != "role" && key != "content")) return;
    if (item.kind != Kind::text) {
      fault(path, fmt::format("has {} as its \"{}\"", describe_json(item.kind), key));
    }
    (key == "role" ? row_.messages.back().role : row_.messages.back().content) = item.text;
    has_content_ |= key == "content";
  }

  void fault(JsonPath path, std::string const& what) {
    if (!row_.messages_fault.empty()) return;
    row_.messages_fault = fmt::format("message {} {}", path[1].index + 1, what);
  }

  JsonRow& row_;
  RowField* field_ = nullptr;
  Shape lengths_;  // of the lists that are open
  bool has_content_ = false;
};

RowField const& required(JsonRow const& row, std::string const& name) {
  if (row.has(name)) return row.fields.at(name);
  throw InputError(row.where, fmt::format("this row has no \"{}\", or a null one; {}.", name,
                                          row.describe_fields()));
}

[[noreturn]] void wrong_kind(JsonRow const& row, std::string const& name, char const* wanted) {
  throw InputError(row.where, fmt::format("\"{}\" is {}; it has to be {}.", name,
                                          describe_json(row.fields.at(name).kind), wanted));
}

}  // namespace

std::string const& JsonRow::text(std::string const& name) const {
  auto const& field = required(*this, name);
  if (field.kind != Kind::text) wrong_kind(*this, name, "a string");
  return field.text;
}

RowField const& JsonRow::numbers(std::string const& name) const {
  auto const& field = required(*this, name);
  if (field.numeric) return field;
  if (field.kind != Kind::list) wrong_kind(*this, name, "a number or a list of numbers");
  throw InputError(where,
                   fmt::format("\"{}\" has to hold only numbers, in lists of equal length.", name));
}

std::vector<Message> const& JsonRow::conversation() const {
  if (required(*this, "messages").kind != Kind::list) wrong_kind(*this, "messages", "a list");
  if (!messages_fault.empty()) {
    throw InputError(where,
                     messages_fault + R"(. Each has to be {"role": "...", "content": "..."}.)");
  }
  std::set<std::string> const roles = {"system", "user", "assistant", "tool", "ipython"};
  for (std::size_t i = 0; i < messages.size(); ++i) {
    if (roles.contains(messages[i].role)) continue;
    throw InputError(
        where, fmt::format("message {} has the role '{:.40}'. Use system, user, assistant or tool.",
                           i + 1, messages[i].role));
  }
  return messages;
}

std::string JsonRow::describe_fields() const {
  std::vector<std::string> names;
  for (auto const& field : fields) names.push_back(fmt::format("\"{:.40}\"", field.first));
  return names.empty() ? "it has no field with a value" : "it has " + listing(names, "and");
}

JsonRow parse_row(Passage const& passage) {
  check_utf8(passage);
  JsonRow row{.where = passage.where};
  RowBuilder builder(row);
  walk_json(passage.text, passage.where, builder);
  return row;
}

}  // namespace keel
