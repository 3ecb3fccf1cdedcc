#include "data/origin_record.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>
#include <map>
#include <sstream>

#include "base/units.hpp"
#include "base/values.hpp"
#include "data/sources/mix.hpp"
#include "data/sources/source_parts.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

std::int64_t recorded_count(Value const& record, char const* key, std::int64_t least) {
  auto const& value = record[key];
  if (value.kind() == Value::Kind::integer && value.integer() >= least) return value.integer();
  throw InputError(record.position(), fmt::format("\"{}\" is missing or damaged.", key));
}

DataOrigin recorded_origin(Value const& record) {
  DataOrigin origin{recorded_count(record, "drawn", 0), {}};
  for (auto const& source : record["sources"].items()) {
    origin.sources.push_back({.paths = paths_in(source["paths"]),
                              .contents = source["contents"].text(),
                              .fingerprint = source["fingerprint"].text(),
                              .weight = source["weight"].number(),
                              .counts_tokens = source["unit"] == "tokens",
                              .items = recorded_count(source, "items", 1),
                              .examples = recorded_count(source, "examples", 1),
                              .stride = recorded_count(source, "stride", 1),
                              .position = {.epoch = recorded_count(source, "epoch", 0),
                                           .items = recorded_count(source, "taken", 0),
                                           .left = recorded_count(source, "left", 0),
                                           .grain = recorded_count(source, "grain", 1),
                                           .order = recorded_count(source, "order", 0)}});
  }
  return origin;
}

/// A run without a record has drawn from its spec's sources from the start. The fingerprint has
/// "DIGEST-ITEMS" for each, but does not say whether the items are tokens.
DataOrigin origin_from_fingerprint(StoredData const& stored) {
  auto const& train = stored.spec["data"]["train"];
  auto const parts = is_mix(train) ? train.items() : Value::List{train};
  DataOrigin origin;
  std::istringstream words(stored.fingerprint);
  for (std::string word; words >> word && origin.sources.size() < parts.size();) {
    constexpr std::size_t digits = 16;
    if (word.size() <= digits + 1 || word[digits] != '-') continue;
    auto const& part = parts[origin.sources.size()];
    SourceState source{.paths = paths_in(is_mix(train) ? part["path"] : part),
                       .contents = word.substr(0, digits),
                       .fingerprint = word,
                       .weight = is_mix(train) ? part["weight"].number() : 1};
    std::from_chars(&word[digits + 1], word.data() + word.size(), source.items);
    source.examples = source.position.left = source.items = std::max<std::int64_t>(source.items, 1);
    source.position.order = std::ssize(origin.sources);
    origin.sources.push_back(std::move(source));
  }
  return origin;
}

/// Such a source is taken to be of the kind that it is now.
void cut_like(SourceState const& now, std::int64_t earlier_seq, ModelInputs const& inputs,
              SourceState& earlier) {
  if (!now.counts_tokens) return;
  earlier.counts_tokens = true;
  earlier.stride = std::max<std::int64_t>(now.stride + earlier_seq - inputs.seq, 1);
  auto const overlap = inputs.is_causal() ? 1 : 0;
  earlier.examples = std::max<std::int64_t>((earlier.items - overlap) / earlier.stride, 1);
  earlier.position.left = earlier.examples;
  earlier.position.grain = earlier.stride;
}

/// Its paths, each as `shown` has it.
std::string place_of(SourceState const& source,
                     std::function<fs::path(fs::path const&)> const& shown = std::identity()) {
  std::vector<std::string> paths;
  for (auto const& path : source.paths) paths.push_back(shown(path).string());
  return fmt::format("{}", fmt::join(paths, ", "));
}

SourceMatches match_sources(DataOrigin const& earlier, fs::path const& earlier_run_dir,
                            DataOrigin const& now, fs::path const& run_dir) {
  auto const seen_from = [](fs::path const& folder) {
    return [folder](SourceState const& source) {
      return place_of(source, [&](auto const& path) { return path.lexically_relative(folder); });
    };
  };
  auto const file_names = [](SourceState const& source) {
    return place_of(source, [](auto const& path) { return path.filename(); });
  };
  auto const names_if_gone = [&](SourceState const& source) {
    std::error_code ignored;
    bool const has_gone =
        !source.paths.empty() && !fs::exists(fs::path(source.paths[0]).parent_path(), ignored);
    return has_gone ? file_names(source) : "";
  };
  auto const contents_and_place = [](auto const& source) {
    return source.contents + place_of(source);
  };
  auto const place = [](auto const& source) { return place_of(source); };

  SourceMatches matches(now.sources.size());
  std::vector<bool> is_taken(earlier.sources.size());
  using Key = std::function<std::string(SourceState const&)>;
  // Pairs, in order, the sources that are still single and have equal keys. An empty one is none.
  auto const pair_by = [&](Key const& earlier_key, Key const& key) {
    std::multimap<std::string, std::size_t> single;
    for (std::size_t i = 0; i < is_taken.size(); ++i) {
      if (!is_taken[i]) single.emplace(earlier_key(earlier.sources[i]), i);
    }
    single.erase("");
    for (std::size_t i = 0; i < matches.size(); ++i) {
      if (matches[i]) continue;
      auto const [found, end] = single.equal_range(key(now.sources[i]));
      if (found == end) continue;
      matches[i] = found->second;
      is_taken[found->second] = true;
      single.erase(found);
    }
  };
  pair_by(contents_and_place, contents_and_place);
  pair_by(&SourceState::contents, &SourceState::contents);
  pair_by(place, place);
  // The project may have moved.
  pair_by(seen_from(earlier_run_dir), seen_from(run_dir));
  pair_by(names_if_gone, file_names);
  return matches;
}

std::string shown_name(SourceState const& source) {
  if (source.paths.empty()) return "{random}";
  auto const more = std::ssize(source.paths) - 1;
  return source.paths[0] + (more > 0 ? fmt::format(" (and {} more)", more) : "");
}

std::string shown_size(SourceState const& source) {
  return counted(source.items, source.counts_tokens ? "token" : "example");
}

double total_weight(DataOrigin const& origin) {
  double total = 0;
  for (auto const& source : origin.sources) total += source.weight;
  return total;
}

std::string describe_sources(DataOrigin const& earlier, DataOrigin const& now,
                             SourceMatches const& matches) {
  std::vector<std::string> lines;
  std::vector<bool> is_used(earlier.sources.size());
  auto const totals = std::pair(total_weight(earlier), total_weight(now));
  for (std::size_t i = 0; i < now.sources.size(); ++i) {
    auto const& is = now.sources[i];
    auto const say = [&](std::string const& text) { lines.push_back(shown_name(is) + text); };
    auto const match = matches[i];
    if (!match) {
      say(" is new, and starts at its beginning");
      continue;
    }
    auto const& was = earlier.sources[*match];
    is_used[*match] = true;
    auto const sizes = fmt::format("{} then, {} now", shown_size(was), shown_size(is));
    if (was.contents != is.contents) {
      say(
          fmt::format(" has changed, or is now read differently ({}); `keel preview` shows how. "
                      "It keeps its position",
                      sizes));
    } else if (was.fingerprint != is.fingerprint) {
      say(
          fmt::format(" has the same tokens, but other borders or another part held out ({}). It "
                      "keeps its position",
                      sizes));
    }
    auto const share_then = 100 * was.weight / totals.first;
    if (auto const share = 100 * is.weight / totals.second; std::abs(share - share_then) > 1e-9)
      say(fmt::format(" had {:.3g}% of the examples, and has {:.3g}%", share_then, share));
  }
  for (std::size_t i = 0; i < is_used.size(); ++i) {
    auto const& was = earlier.sources[i];
    if (!is_used[i] && was.weight > 0) lines.push_back(shown_name(was) + " is no longer used");
  }
  constexpr std::size_t most = 8;
  std::string text;
  for (std::size_t i = 0; i < std::min(lines.size(), most); ++i) text += "\n  " + lines[i] + ".";
  if (lines.size() > most) text += fmt::format("\n  and {} more", lines.size() - most);
  return text;
}

}  // namespace

std::string origin_record(DataOrigin const& origin) {
  std::vector<std::string> lines;
  for (auto const& source : origin.sources) {
    auto const& at = source.position;
    lines.push_back(to_string(Value::map({
        {"paths", Value::list({source.paths.begin(), source.paths.end()})},
        {"contents", source.contents},
        {"fingerprint", source.fingerprint},
        {"weight", source.weight},
        {"unit", source.counts_tokens ? "tokens" : "examples"},
        {"items", source.items},
        {"examples", source.examples},
        {"stride", source.stride},
        {"epoch", at.epoch},
        {"taken", at.items},
        {"left", at.left},
        {"grain", at.grain},
        {"order", at.order},
    })));
  }
  return fmt::format("{{\"drawn\": {}, \"sources\": [\n  {}\n]}}\n", origin.drawn,
                     fmt::join(lines, ",\n  "));
}

SourceComparison::SourceComparison(StoredData const& stored, DataOrigin const& now,
                                   ModelInputs const& inputs, fs::path const& run_dir)
    : earlier_(stored.record.is_null() ? origin_from_fingerprint(stored)
                                       : recorded_origin(stored.record)),
      matches_(match_sources(earlier_, unquoted_text(stored.spec["output"]["dir"]), now, run_dir)) {
  auto const& seq = stored.spec["data"]["seq_len"];
  for (std::size_t i = 0; stored.record.is_null() && i < matches_.size(); ++i) {
    if (auto const match = matches_[i]; match && !seq.is_null())
      cut_like(now.sources[i], seq.integer(), inputs, earlier_.sources[*match]);
  }
  differences_ = describe_sources(earlier_, now, matches_);
}

}  // namespace keel
