#include <cstdlib>

#include "spec/sections.hpp"

namespace keel::sections {
namespace {

namespace fs = std::filesystem;

Value check_mix(Value const& source, std::string const& key) {
  Value::List parts;
  for (auto part : source.items()) {
    if (!is_map(part)) part = Value::map({{"path", part}}).at(part.position());
    part = resolve(key == "data.valid" ? valid_part_keys() : mixed_data_keys(), part,
                   fmt::format("{}.{}", key, parts.size()));
    auto const& name = part["name"];
    auto const has_that_name = [&](Value const& other) { return other["name"] == name; };
    if (!name.is_null() && std::ranges::any_of(parts, has_that_name)) {
      throw InputError(name.position(),
                       fmt::format("{} has two parts named {}. Rename one.", key, describe(name)));
    }
    refuse_zero(part["weight"], "a weight", " To leave a file out, take it off the list.");
    parts.push_back(part);
  }
  return Value::list(std::move(parts)).at(source.position(), source.key_position());
}

Value check_columns(Value const& columns) {
  require_map(columns, "data.columns", "{text: sentence}");
  // Any input of a model is a field, so only the data can tell whether the keys are right.
  Options fields;
  for (auto const& field : keys_of(columns.entries())) fields.push_back({field, OptionType::text});
  return resolve(fields, columns, "data.columns");
}

Value check_source(Value const& source, std::string const& key) {
  auto const is_text = [](Value const& value) { return value.kind() == Kind::text; };
  if (is_text(source)) return source;
  if (source.kind() == Kind::list && !source.items().empty() &&
      std::ranges::all_of(source.items(), is_text)) {
    return source;
  }
  if (source.kind() == Kind::list && std::ranges::any_of(source.items(), is_map)) {
    return check_mix(source, key);
  }
  if (source.kind() != Kind::map || source.entries().empty()) {
    throw InputError(source.position(),
                     fmt::format("{} must be {}a path, a list of paths, {{INPUT: file.npy, ...}} "
                                 "or {{random: EXAMPLES}}, not {}.",
                                 key, key == "data.valid" ? "a fraction between 0 and 1, " : "",
                                 describe(source)));
  }
  if (!source["random"].is_null()) return resolve(random_data_keys(), source, key);
  for (auto const& [input, file] : source.entries()) {
    if (is_text(file)) continue;
    throw InputError(file.position(), fmt::format("{}.{} must be a path, not {}.{}", key, input,
                                                  describe(file), did_you_mean(input, {"random"})));
  }
  return source;
}

fs::path default_cache() {
  auto const* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache == '/') return fs::path(cache) / "keel";
  auto const* home = std::getenv("HOME");
  return fs::current_path() / (home != nullptr ? home : "") / ".cache" / "keel";
}

}  // namespace

Value read_data(Value const& given, DataSpec& data) {
  auto resolved =
      with_default(resolve_section(data_keys(), given, "data"), "cache", default_cache());
  resolved = resolved.with("train", check_source(resolved["train"], "data.train"));
  auto const valid = resolved["valid"];
  bool const is_fraction = valid.kind() == Kind::number && valid.number() > 0 && valid.number() < 1;
  if (!valid.is_null() && !is_fraction)
    resolved = resolved.with("valid", check_source(valid, "data.valid"));
  if (!resolved["columns"].is_null())
    resolved = resolved.with("columns", check_columns(resolved["columns"]));
  data = {resolved["train"],
          resolved["valid"],
          resolved["tokenizer"],
          resolved["chat_format"],
          maybe_integer(resolved["seq_len"]),
          resolved["shuffle"].boolean(),
          resolved["cache"].text(),
          resolved["columns"],
          resolved["date"],
          resolved["pack"] != Value(false),
          if_set(resolved["documents"], &Value::boolean),
          resolved["chat_template_kwargs"]};
  for (auto const& field : items_of(resolved["ignore"])) data.ignore.push_back(field.text());
  data.cache_limit = resolved["cache_limit"].integer();
  data.holds_out_end = resolved["holdout"] == "end";
  data.join_rows = resolved["join_rows"] != Value(false);
  require_map(data.chat_template_kwargs, "data.chat_template_kwargs", "{enable_thinking: false}");
  return resolved;
}

}  // namespace keel::sections
