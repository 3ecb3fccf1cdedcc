#include "data/rows/class_names.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <keel/examples.hpp>
#include <sstream>

#include "base/number.hpp"
#include "base/suggest.hpp"
#include "base/values.hpp"
#include "data/files/json_values.hpp"
#include "data/files/row_reader.hpp"
#include "data/sources/corpus_cache.hpp"
#include "data/sources/mix.hpp"
#include "spec/spec.hpp"

namespace keel {
namespace {

constexpr std::size_t max_classes = 1 << 16;
constexpr std::size_t max_name_bytes = 256;

std::string normalized(std::string const& name, decltype(&utf8proc_NFC) form) {
  std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> const result(
      form(reinterpret_cast<utf8proc_uint8_t const*>(name.c_str())), std::free);
  return result ? reinterpret_cast<char const*>(result.get()) : name;
}

/// The same for names that differ only as one name does when it is typed twice.
std::string likeness_of(std::string const& name) {
  auto key = trimmed(normalized(name, utf8proc_NFKC_Casefold));
  if (key.size() > 1 && key.ends_with('.')) key.pop_back();
  return key;
}

/// The class that is spelt so, or else the first that is spelt alike.
auto find_class(std::vector<std::string> const& classes, std::string const& name) {
  auto const same = std::ranges::find(classes, name);
  if (same != classes.end()) return same;
  return std::ranges::find(classes, likeness_of(name), likeness_of);
}

std::string class_name_in(DataRow const& row, RowField const& label) {
  return row.in_table() ? trimmed(label.text) : label.text;
}

bool is_spreadsheet_error(std::string const& name) {
  static std::set<std::string> const errors = {"#N/A",   "#NA",    "#REF!", "#VALUE!",
                                               "#NAME?", "#NULL!", "#NUM!", "#DIV/0!"};
  return errors.contains(name);
}

bool may_mean_missing(std::string const& likeness) {
  static std::set<std::string> const words = {"n/a",  "na", "<na>", "nan", "null",
                                              "none", "?",  "-",    "\\n", "."};
  return words.contains(likeness);
}

/// The labels of some files, taken one by one.
class LabelTally {
 public:
  LabelTally(std::vector<std::string> lists, bool are_sets)
      : lists_(std::move(lists)), are_sets_(are_sets) {}

  /// Reads no further than the first row if that has no class.
  void read(std::filesystem::path const& file, Value const& columns) {
    auto const reader = open_rows(file);
    bool is_first = true;
    typed_number_.reset();
    has_text_ = false;
    for (auto rows = next_rows(*reader); !rows.empty(); rows = next_rows(*reader)) {
      for (auto& raw : rows) {
        DataRow const row(std::move(raw), columns);
        if (!lists_.empty()) {
          add_list(row);
          continue;
        }
        auto const* label =
            row.find(row.has("labels") && !row.is_mapped("label") ? "labels" : "label");
        bool const is_class = label != nullptr && label->shape.empty() &&
                              (label->numeric || label->kind == Value::Kind::text);
        if (std::exchange(is_first, false) && !is_class) return;
        if (is_class) add(row, *label);
      }
    }
    check_for_strays();
    if (!typed_number_ || !has_text_) return;
    throw InputError(*typed_number_,
                     "this row's label is a number, but others in the file are strings. Write all "
                     "of them one way.");
  }

  Value result() const {
    std::set<std::string> sorted;
    for (auto const& entry : by_likeness_) sorted.insert(entry.second.name);
    for (auto const& name : declared_) sorted.erase(name);
    Value::List names(declared_.begin(), declared_.end());
    if (has_names_) names.insert(names.end(), sorted.begin(), sorted.end());
    bool const are_numbered = names.empty() && !has_other_numbers_;
    return Value::map(
        {{"names", Value::list(names)}, {"count", are_numbered ? count_ : std::ssize(names)}});
  }

 private:
  struct Class {
    std::string name;
    Position first;
    bool is_number = false;
    std::int64_t rows = 0;
  };

  void add(DataRow const& row, RowField const& label) {
    if (label.classes) return declare(row, label);
    if (label.numeric) count_number(label.numbers.front());
    if (label.kind != Value::Kind::text) {
      ++numbered_rows_;
      if (!typed_number_) typed_number_ = row.where();
      return;
    }
    auto const name = class_name_in(row, label);
    if (name.empty()) return;  // refused with the rest of its row
    bool const is_number = !parse_number(name).is_null();
    ++(is_number ? numbered_rows_ : worded_rows_);
    has_text_ = true;
    has_names_ |= !label.numeric;
    if (is_number && !has_names_ && by_likeness_.size() > max_classes) return;
    ++enter(row, label, name, is_number).rows;
  }

  void add_list(DataRow const& row) {
    auto const name = std::ranges::find_if(lists_, [&](auto const& each) { return row.has(each); });
    if (name == lists_.end()) return;  // refused with the rest of its row
    auto const& list = *row.find(*name);
    if (are_sets_ && is_multi_hot(list))
      return count_number(static_cast<double>(list.numbers.size()) - 1);
    for (auto const& label : listed_labels(row, list)) add(row, label);
  }

  void count_number(double number) {
    if (number != std::floor(number) || number >= max_classes) {
      has_other_numbers_ = true;
    } else if (number >= 0) {
      count_ = std::max(count_, static_cast<std::int64_t>(number) + 1);
    }
  }

  void declare(DataRow const& row, RowField const& label) {
    if (std::exchange(last_declared_, label.classes) == label.classes) return;
    for (auto const& name : *label.classes) {
      if (std::ranges::count(declared_, name) == 0) declared_.push_back(name);
      enter(row, label, name, false);
    }
  }

  Class& enter(DataRow const& row, RowField const& label, std::string const& name, bool is_number) {
    auto const [place, is_new] = by_likeness_.try_emplace(likeness_of(name));
    auto& entry = place->second;
    if (is_new) entry = {name, row.where(), is_number};
    if (name.size() > max_name_bytes || (!is_number && by_likeness_.size() > max_classes)) {
      throw InputError(row.where(),
                       fmt::format("\"{}\" has to name one of at most {} classes, in up to {} "
                                   "bytes. Check that it is the right column.",
                                   label.column, max_classes, max_name_bytes));
    }
    if (entry.name == name || is_number) return entry;
    // An accent may be one character with its letter, or two.
    if (normalized(entry.name, utf8proc_NFC) == normalized(name, utf8proc_NFC)) return entry;
    throw InputError(row.where(),
                     fmt::format("the class '{}' is spelt '{}' in an earlier row. Use one spelling "
                                 "or, if they are two classes, number them.",
                                 name, entry.name));
  }

  /// One word would turn all numbers into names, and so give them other numbers.
  void check_for_strays() const {
    constexpr int rare_share = 20;
    for (auto const& [likeness, entry] : by_likeness_) {
      if (entry.is_number || std::ranges::count(declared_, entry.name) > 0) continue;
      if (is_spreadsheet_error(entry.name)) {
        throw InputError(entry.first, fmt::format("the label '{}' is a spreadsheet's error. Give "
                                                  "the row its class, or remove it.",
                                                  entry.name));
      }
      bool const is_odd =
          entry.rows == 1 || entry.rows * rare_share < numbered_rows_ || may_mean_missing(likeness);
      if (!is_odd || numbered_rows_ < worded_rows_) continue;
      throw InputError(
          entry.first,
          fmt::format("the label {} is a word, but {} rows have numbers. Give the row its number, "
                      "or remove it. If it is a class, name all classes with words.",
                      describe(entry.name), numbered_rows_));
    }
  }

  std::vector<std::string> lists_;
  bool are_sets_;
  std::map<std::string, Class> by_likeness_;
  std::vector<std::string> declared_;
  std::shared_ptr<std::vector<std::string> const> last_declared_;
  std::int64_t numbered_rows_ = 0;
  std::int64_t worded_rows_ = 0;
  std::int64_t count_ = 0;
  bool has_names_ = false;
  bool has_other_numbers_ = false;  // that number no class
  // Of the file that is being read.
  std::optional<Position> typed_number_;
  bool has_text_ = false;
};

}  // namespace

ClassLabels class_labels_in(DataSpec const& data, std::vector<std::string> const& known,
                            ObjectiveDef const* task) {
  bool const are_sets = task != nullptr && !task->class_sets.empty();
  auto const lists = task == nullptr ? std::vector<std::string>()
                     : are_sets      ? task->class_sets
                                     : task->class_lists;
  auto files = files_named_by(data.train);
  std::erase_if(files, [](auto const& file) { return kind_of(file) != FileKind::rows; });
  if (files.empty() || std::ranges::count(data.ignore, "label") > 0) return {};
  auto const gather = [&](Corpus& corpus) {
    LabelTally tally(lists, are_sets);
    for (auto const& file : files) tally.read(file, data.columns);
    auto const json = to_string(tally.result());
    corpus.words.append(json.data(), std::ssize(json));
  };
  auto const corpus =
      obtain_corpus(data.cache, {.sources = files,
                                 .settings = fmt::format("labels {} {} {}", to_string(data.columns),
                                                         are_sets, fmt::join(lists, " ")),
                                 .build = gather});
  std::string json(corpus.words.size(), '\0');
  corpus.words.read(0, json.data(), std::ssize(json));
  auto const stored = json_value(json, {data.cache});
  std::map<std::string, std::string> spellings;
  for (auto const& name : known) spellings.emplace(likeness_of(name), name);
  ClassLabels labels{{}, stored["count"].integer()};
  for (auto const& name : stored["names"].items()) {
    auto const alike = spellings.find(likeness_of(name.text()));
    bool const keeps_spelling =
        alike == spellings.end() || std::ranges::count(known, name.text()) > 0;
    labels.names.push_back(keeps_spelling ? name.text() : alike->second);
  }
  return labels;
}

bool is_multi_hot(RowField const& list) {
  auto const& numbers = list.numbers;
  auto const is_bit = [](double number) { return number == 0 || number == 1; };
  if (!list.numeric || list.classes || list.shape.size() != 1 || numbers.size() < 2 ||
      !std::ranges::all_of(numbers, is_bit))
    return false;
  // No set has a class twice, and none numbers its classes with 1.0 or true.
  bool const has_only_integers = list.layout.find_first_of("nb") == std::string::npos &&
                                 list.text.find('.') == std::string::npos;
  return numbers.size() > 2 || numbers[0] == numbers[1] || !has_only_integers;
}

std::vector<RowField> listed_labels(DataRow const& row, RowField const& list) {
  auto const contents = row.contents(list);
  auto items = items_of(contents);
  if (contents.kind() == Value::Kind::text) {
    if (contents.text().starts_with('[')) row.value(list.name);  // says why it is no JSON
    items.clear();
    std::istringstream names(contents.text());
    for (std::string name; std::getline(names, name, ',');) {
      name = trimmed(name);
      if (!name.empty())
        items.push_back(is_number(parse_number(name)) ? parse_number(name) : Value(name));
    }
  }
  std::vector<RowField> labels;
  for (auto const& item : items) {
    auto& label = labels.emplace_back(RowField{list.column, item.kind()});
    if (item.kind() == Value::Kind::text) label.text = item.text();
    if (!is_number(item)) continue;
    label.numeric = true;
    label.numbers = {item.number()};
    if (!list.classes || item.number() < 0 ||
        item.number() >= static_cast<double>(list.classes->size()))
      continue;
    label.kind = Value::Kind::text;
    label.text = (*list.classes)[static_cast<std::size_t>(item.number())];
    label.classes = list.classes;
  }
  return labels;
}

std::optional<std::int32_t> class_number(DataRow const& row, RowField const& label,
                                         std::vector<std::string> const& classes) {
  if (label.kind != Value::Kind::text || classes.empty()) return std::nullopt;
  auto const name = class_name_in(row, label);
  auto const found = find_class(classes, name);
  if (found != classes.end()) return static_cast<std::int32_t>(found - classes.begin());
  auto const is_word = [](std::string const& known) { return parse_number(known).is_null(); };
  if (label.numeric && !label.classes && std::ranges::all_of(classes, is_word)) return std::nullopt;
  throw InputError(row.where(), fmt::format("\"{}\" is '{:.60}', which is none of the classes.{}",
                                            label.column, name, suggest(name, classes)));
}

}  // namespace keel
