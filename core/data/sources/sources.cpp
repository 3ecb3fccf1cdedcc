#include "data/sources/sources.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <keel/random.hpp>

#include "base/checksum.hpp"
#include "base/stop_request.hpp"
#include "data/sources/corpus_cache.hpp"

namespace keel {

std::uint64_t combined(std::uint64_t digest, std::uint64_t next) {
  return RandomStream(digest, 0, 0).bits(next);
}

std::string settings_of(SourceContext const& context) {
  auto const& data = context.data;
  std::string settings =
      to_string(Value::list({data.chat_format, data.date, data.columns, data.chat_template_kwargs,
                             Value::list({data.ignore.begin(), data.ignore.end()})}));
  for (auto const& [name, contents] : context.tokenizer.packed_files())
    settings += fmt::format(" {} {:x}", name, contents.checksum());
  return settings;
}

void append_words(Array const& array, std::int64_t first, std::int64_t count,
                  ModelInput const& input, Words& words) {
  std::vector<double> values(count);
  array.read(first, values);
  for (double const value : values) {
    if (!input.accepts(value)) throw InputError({array.name}, "has changed since it was checked.");
    words.push_back(input.to_word(value));
  }
}

std::uint64_t check_array(Array const& array, ModelInput const& input, DataSpec const& data) {
  auto const check = [&](Corpus& corpus) {
    Checksum digest;
    auto const count = elements(array.shape);
    std::vector<double> values;
    for (std::int64_t first = 0; first < count; first += std::ssize(values)) {
      heed_stop_request();
      values.resize(std::min<std::int64_t>(count - first, 1 << 16));
      array.read_stored(first, values);
      auto const bad = std::find_if(values.begin(), values.end(),
                                    [&](double value) { return !input.accepts(value); });
      if (bad != values.end()) {
        auto const at = first + (bad - values.begin());
        auto const place = array.shape.size() == 1 ? std::to_string(at) : array.describe_index(at);
        throw InputError({array.name},
                         fmt::format("the value at position {} {}.", place, input.objection(*bad)));
      }
      digest.add(values.data(), values.size() * sizeof(double));
    }
    corpus.facts.digest = digest.value();
  };
  auto const settings =
      fmt::format("check {} {} {} {}{}", input.integer, static_cast<int>(input.use),
                  input.limit.value_or(-1), array.type.kind, array.type.bytes);
  CorpusRecipe const recipe{.sources = {array.name},
                            .settings = settings,
                            .small_bytes = std::int64_t{64} << 20,
                            .build = check,
                            .only_checks = true};
  return obtain_corpus(data.cache, recipe).facts.digest;
}

}  // namespace keel
