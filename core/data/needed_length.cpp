#include "data/needed_length.hpp"

#include <algorithm>

#include "data/sources/cache_folder.hpp"
#include "data/sources/example_source.hpp"
#include "data/sources/source_parts.hpp"

namespace keel {

NeededLength needed_length(DataSpec const& data, Tokenizer const& tokenizer,
                           ModelInputs const& inputs, std::uint64_t seed,
                           DataOptions const& options) {
  auto const cache = CacheFolder::at(data.cache);
  auto const unlimited = without_length_limit(inputs);
  SourceContext const context{data, tokenizer, unlimited, options};
  auto const parts = find_parts(data);
  check_data_columns(data, parts, inputs);
  NeededLength needed;
  for (auto const* list : {&parts.train, &parts.valid}) {
    for (auto const& part : *list) {
      auto const source = open_source(part.named, part.files, context, seed);
      needed.document = std::max(needed.document, source->longest_document);
      if (source->facts.longest > needed.row) {
        needed.row = source->facts.longest;
        needed.where_row_is = [source] { return source->longest_row(); };
      }
      if (list == &parts.valid || source->count() > 0 || source->longest_document > 0) continue;
      auto const stream = source->select(training_selection(data, seed));
      // A causal window needs one more token, and a masked one has its special tokens too.
      auto const beside_text = inputs.is_causal() ? -1 : unlimited.seq - stream->stride();
      auto const window = std::max<std::int64_t>(stream->items() + beside_text, 1);
      needed.window = needed.window == 0 ? window : std::min(needed.window, window);
    }
  }
  return needed;
}

}  // namespace keel
