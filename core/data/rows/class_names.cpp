#include "data/rows/class_names.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

#include <cstdlib>

#include "data/files/json_row.hpp"
#include "data/files/json_values.hpp"
#include "data/files/table_reader.hpp"
#include "data/sources/corpus_cache.hpp"
#include "data/sources/mix.hpp"
#include "spec/spec.hpp"

namespace keel {
namespace {

constexpr std::size_t max_classes = 1 << 16;
constexpr std::size_t max_name_bytes = 256;

/// The same for names that differ only as one name does when it is typed twice.
std::string likeness_of(std::string const& name) {
  std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> const folded(
      utf8proc_NFKC_Casefold(reinterpret_cast<utf8proc_uint8_t const*>(name.c_str())), std::free);
  auto key = trimmed(folded ? reinterpret_cast<char const*>(folded.get()) : name);
  if (key.size() > 1 && key.ends_with('.')) key.pop_back();
  return key;
}

class ClassNames {
 public:
  /// Reads no further once JSON has a number: only a table can leave that open.
  void read(std::filesystem::path const& file, Value const& columns) {
    auto const reader = open_rows(file);
    for (auto rows = next_rows(*reader); !rows.empty(); rows = next_rows(*reader)) {
      for (auto& passage : rows) {
        JsonRow const row(std::move(passage), columns);
        auto const* label =
            row.find(row.has("labels") && !row.is_mapped("label") ? "labels" : "label");
        if (label == nullptr || label->kind != Value::Kind::text) return;
        add(row, *label);
      }
    }
  }

  Value sorted() const {
    std::set<std::string> names;
    for (auto const& entry : by_likeness_) names.insert(entry.second);
    return has_words_ ? Value::list({names.begin(), names.end()}) : Value::list({});
  }

 private:
  void add(JsonRow const& row, RowField const& label) {
    auto const name = class_name_in(row, label);
    if (name.empty()) return;  // refused with the rest of its row
    has_words_ |= !label.numeric;
    if (name.size() > max_name_bytes || (has_words_ && by_likeness_.size() > max_classes)) {
      throw InputError(row.where(),
                       fmt::format("\"{}\" has to name one of at most {} classes, in up to {} "
                                   "bytes. Check that it is the right column.",
                                   label.column, max_classes, max_name_bytes));
    }
    auto const& first = by_likeness_.try_emplace(likeness_of(name), name).first->second;
    if (first == name) return;
    throw InputError(row.where(),
                     fmt::format("the class '{}' is spelt '{}' in an earlier row. Use one spelling "
                                 "or, if they are two classes, number them.",
                                 name, first));
  }

  std::map<std::string, std::string> by_likeness_;
  bool has_words_ = false;
};

}  // namespace

std::string class_name_in(JsonRow const& row, RowField const& label) {
  return row.in_table() ? trimmed(label.text) : label.text;
}

std::vector<std::string> class_names_in(DataSpec const& data) {
  auto files = files_named_by(data.train);
  std::erase_if(files, [](auto const& file) { return kind_of(file) != FileKind::rows; });
  auto const gather = [&](Corpus& corpus) {
    ClassNames names;
    for (auto const& file : files) names.read(file, data.columns);
    auto const json = to_string(names.sorted());
    corpus.words.append(json.data(), std::ssize(json));
  };
  auto const corpus = obtain_corpus(
      data.cache,
      {.sources = files, .settings = "classes " + to_string(data.columns), .build = gather});
  std::string json(corpus.words.size(), '\0');
  corpus.words.read(0, json.data(), std::ssize(json));
  auto const stored = json_value(json, {data.cache});
  std::vector<std::string> names;
  for (auto const& name : stored.items()) names.push_back(name.text());
  return names;
}

}  // namespace keel
