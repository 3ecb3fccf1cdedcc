#include "data/sources/source_parts.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/checksum.hpp"
#include "base/stop_request.hpp"
#include "base/units.hpp"
#include "base/values.hpp"
#include "data/rows/columns.hpp"
#include "data/sources/mix.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

std::vector<SourcePart> parts_of(std::string const& key, Value const& named) {
  std::vector<SourcePart> parts;
  if (named.is_null() || is_number(named)) return parts;
  if (!is_mix(named)) parts.push_back({key, named});
  for (auto const& part : is_mix(named) ? named.items() : Value::List()) {
    parts.push_back({.key = fmt::format("{}.{}", key, parts.size()),
                     .named = part["path"],
                     .weight = part["weight"].number(),
                     .name = part["name"].is_null() ? "" : part["name"].text(),
                     .number = std::ssize(parts)});
  }
  for (auto& part : parts) part.files = files_named_by(part.named);
  return parts;
}

bool repeats_all_names(Value const& valid, Value const& train) {
  std::set<fs::path> names;
  for (auto const& name : paths_in(valid)) names.insert(fs::path(name).lexically_normal());
  return std::ranges::all_of(paths_in(train), [&](auto const& name) {
    return names.contains(fs::path(name).lexically_normal());
  });
}

bool have_same_bytes(fs::path const& first, fs::path const& second) {
  constexpr std::int64_t block = 1 << 16;
  auto const one = File::open(first);
  auto const other = File::open(second);
  auto const size = one.size();
  for (std::int64_t at = 0; at < size; at += block) {
    heed_stop_request();
    auto const bytes = std::min(block, size - at);
    if (one.read(at, bytes) != other.read(at, bytes)) return false;
  }
  return true;
}

class ValidationFiles {
 public:
  explicit ValidationFiles(std::vector<SourcePart> const& parts) {
    for (auto const& part : parts) {
      for (auto const& file : part.files) {
        sizes_.insert(File::open(file).size());
        by_likeness_.emplace(likeness_of(file), &file);
      }
    }
  }

  enum class Match { none, copy, same_file };
  Match match(fs::path const& file) const {
    auto found = Match::none;
    if (!sizes_.contains(File::open(file).size())) return found;
    auto const [begin, end] = by_likeness_.equal_range(likeness_of(file));
    for (auto candidate = begin; candidate != end; ++candidate) {
      if (fs::equivalent(file, *candidate->second)) return Match::same_file;
      if (found == Match::none && have_same_bytes(file, *candidate->second)) found = Match::copy;
    }
    return found;
  }

 private:
  /// Its size, and a checksum of its start. Shards often have one size.
  using Likeness = std::pair<std::int64_t, std::uint64_t>;
  static Likeness likeness_of(fs::path const& path) {
    auto const file = File::open(path);
    return {file.size(), checksum(file.read(0, std::min<std::int64_t>(file.size(), 1 << 12)))};
  }

  std::set<std::int64_t> sizes_;
  std::multimap<Likeness, fs::path const*> by_likeness_;
};

void leave_out_validation_files(SourceParts& parts, DataSpec const& data) {
  using Match = ValidationFiles::Match;
  ValidationFiles const validation(parts.valid);
  std::map<fs::path, Match> matches;
  bool has_others = false;
  for (auto const& part : parts.train) {
    for (auto const& file : part.files) {
      auto const match = validation.match(file);
      if (match != Match::none) matches[file] = match;
      has_others |= match == Match::none;
    }
  }
  if (matches.empty()) return;
  auto const first = matches.begin()->first.string();
  if (!has_others) {
    auto const is_copy = [](auto const& match) { return match.second == Match::copy; };
    // Someone who has copied all their data to validate on means it.
    if (std::ranges::all_of(matches, is_copy)) {
      parts.notes.emplace_back(
          "data.valid has a copy of data.train, so it shows what was learnt "
          "by heart.");
      return;
    }
    throw InputError(data.valid.position(),
                     fmt::format("data.valid has every file of data.train, such as {}, so nothing "
                                 "is left to train on. Give it files of its own, or a fraction, as "
                                 "with data.valid=0.1.",
                                 first));
  }
  for (auto& part : parts.train)
    std::erase_if(part.files, [&](auto const& file) { return matches.contains(file); });
  std::erase_if(parts.train, [](auto const& part) { return part.files.empty(); });
  parts.notes.push_back(fmt::format(
      "data.train: leaving out {}{}, which data.valid has too.", first,
      matches.size() > 1 ? " and " + counted(std::ssize(matches) - 1, "more file") : ""));
}

/// Parts with the same files hold out the same rows. Any other repeat would train on them.
void refuse_repeated_files(std::vector<SourcePart> const& parts, DataSpec const& data) {
  using FileId = std::pair<dev_t, ino_t>;
  std::set<std::vector<FileId>> lists;
  std::set<FileId> seen;
  for (auto const& part : parts) {
    std::vector<FileId> ids;
    for (auto const& file : part.files) {
      struct stat status {};
      if (::stat(file.c_str(), &status) != 0) File::open(file);  // says why
      ids.emplace_back(status.st_dev, status.st_ino);
    }
    if (!lists.insert(ids).second) continue;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (seen.insert(ids[i]).second) continue;
      throw InputError(
          data.valid.position(),
          fmt::format("data.train has {} twice, so what a fraction holds out of it "
                      "would still be trained on. Name it once, with a weight, or give "
                      "data.valid files of its own.",
                      part.files[i].string()));
    }
  }
}

}  // namespace

SourceParts find_parts(DataSpec const& data) {
  SourceParts parts{parts_of("data.train", data.train), parts_of("data.valid", data.valid), {}};
  if (!parts.valid.empty() && !repeats_all_names(data.valid, data.train))
    leave_out_validation_files(parts, data);
  if (is_number(data.valid) && !data.holds_out_end) refuse_repeated_files(parts.train, data);
  return parts;
}

void check_data_columns(DataSpec const& data, SourceParts const& parts, ModelInputs const& inputs) {
  if (data.columns.is_null()) return;
  Paths files;
  for (auto const* list : {&parts.train, &parts.valid}) {
    for (auto const& part : *list) files.insert(files.end(), part.files.begin(), part.files.end());
  }
  check_columns(data.columns, files, inputs);
}

std::vector<std::string> paths_in(Value const& named) {
  if (named.kind() == Value::Kind::text) return {named.text()};
  Value::List inner;
  if (named.kind() == Value::Kind::map) {
    for (auto const& entry : named.entries()) inner.push_back(entry.second);
  } else if (named.kind() == Value::Kind::list) {
    for (auto const& item : named.items()) inner.push_back(is_mix(named) ? item["path"] : item);
  }
  std::vector<std::string> paths;
  for (auto const& value : inner) {
    for (auto& path : paths_in(value)) paths.push_back(std::move(path));
  }
  return paths;
}

}  // namespace keel
