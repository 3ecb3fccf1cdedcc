#include <fmt/core.h>

#include <algorithm>

#include "base/checksum.hpp"
#include "base/stop_request.hpp"
#include "base/units.hpp"
#include "base/values.hpp"
#include "data/sources/corpus_cache.hpp"
#include "data/sources/held_out.hpp"
#include "data/sources/sources.hpp"
#include "data/sources/windows.hpp"

namespace keel {
namespace {

void require_language_model(ModelInputs const& inputs, std::filesystem::path const& file) {
  if (!inputs.takes_streams()) {
    throw InputError(
        {file.string()},
        "is a stream of tokens, which feeds only language models that learn plain text. Give rows "
        "of JSON Lines, or {INPUT: FILE.npy, ...}. A file of words and tags has to end in .conll.");
  }
  for (auto const& input : inputs.all) {
    if (input.use == ModelInput::Use::ids || !inputs.required(input)) continue;
    throw InputError({file.string()},
                     fmt::format("is a stream of tokens, which never fills the model's input "
                                 "'{}'. Give rows of JSON Lines that have it, or {{INPUT: "
                                 "FILE.npy, ...}}.",
                                 input.name));
  }
}

/// Of what the ids do not show: the borders that follow no `eos`, and each `eos` that no border
/// follows. 0 if there are none.
std::uint64_t digest_of_hidden_borders(TokenStream const& stream, std::optional<Token> eos,
                                       std::filesystem::path const& cache) {
  auto const compare = [&](Corpus& corpus) {
    constexpr std::int64_t block = 1 << 16;
    for (std::int64_t begin = 0; begin + 1 < stream.tokens(); begin += block) {
      heed_stop_request();
      auto const end = std::min(begin + block, stream.tokens() - 1);
      Words ids;
      stream.append_ids(begin, end, ids);
      std::vector<bool> is_last(ids.size());
      stream.for_each_document(begin, end, [&](auto const& document) {
        if (document.end <= end) is_last[document.end - 1 - begin] = true;
      });
      auto& digest = corpus.facts.digest;
      for (std::size_t at = 0; at < ids.size(); ++at) {
        if (is_last[at] != (ids[at] == eos)) digest = combined(digest, begin + at);
      }
    }
  };
  auto const key = fmt::format("hidden borders {} {}", stream.settings(), eos.value_or(-1));
  return obtain_corpus(cache, {{}, key, small_if_few(stream.tokens()), compare}).facts.digest;
}

/// Text, {"text"} rows and token files.
class Stream : public ExampleSource {
 public:
  Stream(Paths const& files, SourceContext const& context)
      : format_(std::make_shared<WindowFormat>(WindowFormat{context.inputs, context.tokenizer})),
        cache_(context.data.cache.string()) {
    auto const& data = context.data;
    require_language_model(context.inputs, files[0]);
    if (format_->stride() < 1)
      throw InputError("data.seq_len leaves no room beside the special tokens. Raise it.");

    bool const has_rows = std::ranges::find(files, FileKind::rows, kind_of) != files.end();
    bool const apart = data.documents.value_or(has_rows);
    // A masked model's [CLS] and [SEP] frame one document.
    joins_ = (data.join_rows || !has_rows) && (format_->causal() || !apart);
    keeps_all_rows_ = has_rows && !data.documents;
    TextLayout layout{data.columns, format_->causal(), joins_ || format_->causal()};
    layout.ignored = IgnoredFields(data.ignore);
    if (data.documents == true && format_->causal())
      layout.document_end = document_end(context.tokenizer);
    bool const samples = is_number(data.valid) && !data.holds_out_end;
    stream_ = std::make_shared<TokenStream>(files, context, layout, apart || !joins_ || samples);
    if (data.documents == true && !layout.document_end) require_several_documents(files[0]);

    digest = reading_digest_ = stream_->digest();
    has_documents = apart && joins_ && stream_->documents() > 1;
    if (!joins_) {
      reading_digest_ = combined(digest, checksum(stream_->settings()));
      longest_document = stream_->longest_document() + context.inputs.seq - format_->stride();
    } else if (apart) {
      auto const hidden =
          digest_of_hidden_borders(*stream_, context.tokenizer.special("eos"), cache_);
      if (hidden != 0) reading_digest_ = combined(digest, hidden);
    }
  }

  std::int64_t count() const override { return 0; }

  std::string lengths() const override {
    auto const seq = format_->inputs.seq;
    if (joins_) {
      return fmt::format("a stream of {} tokens{}, in {} windows of {}", stream_->tokens(),
                         has_documents ? fmt::format(" ({} documents)", stream_->documents()) : "",
                         select({})->size(), seq);
    }
    return fmt::format(
        "{} with {} tokens (longest {}), each {}", counted(stream_->documents(), "document"),
        stream_->tokens(), stream_->longest_document(),
        longest_document - format_->overlap() <= seq ? "an example"
                                                     : fmt::format("in examples of up to {}", seq));
  }

  std::shared_ptr<Examples const> select(Selection const& selection) const override {
    auto const part = part_for(selection);
    auto examples =
        joins_ ? joined_windows(part, format_, {has_documents, keeps_tail(selection, part)}, cache_)
               : document_windows(part, format_, cache_);
    examples->digest = reading_digest_;
    if (part.takes)
      examples->digest = combined(reading_digest_, checksum(part.settings + stream_->settings()));
    return examples;
  }

 private:
  void require_several_documents(std::filesystem::path const& file) const {
    if (stream_->documents() > 1 || stream_->lists_documents()) return;
    throw InputError(
        {file.string()},
        fmt::format("does not say where its documents end, and {}. Give each a row or a file of "
                    "its own, or leave data.documents out.",
                    format_->causal() ? "the tokenizer has no end-of-text token"
                                      : "a masked model has no end-of-text token"));
  }

  /// A few long texts have no rows to choose from, and their end is the furthest from the rest.
  bool holds_out_documents(Selection const& selection) const {
    if (stream_->documents() < 2 || (joins_ && !selection.seed)) return false;
    constexpr std::int64_t fewest_sampled = 4;
    return stream_->lists_documents() ||
           static_cast<double>(fewest_sampled * stream_->longest_document()) <=
               selection.fraction * static_cast<double>(stream_->tokens());
  }

  StreamPart part_for(Selection const& selection) const {
    StreamPart part{stream_, 0, stream_->tokens()};
    if (selection.fraction == 0) return part;
    bool const held_out = selection.purpose == Selection::Purpose::held_out;
    if (!holds_out_documents(selection)) {
      (held_out ? part.begin : part.end) = HeldOut(part.end, selection.fraction, {}).kept();
      return part;
    }
    HeldOut const split(stream_->documents(), selection.fraction, selection.seed);
    part.takes = [=](std::int64_t document) { return split.holds(document) == held_out; };
    part.settings = fmt::format("{} {} {} {}", held_out, split.held(), selection.seed.has_value(),
                                selection.seed.value_or(0));
    return part;
  }

  bool keeps_tail(Selection const& selection, StreamPart const& part) const {
    if (keeps_all_rows_ || selection.purpose == Selection::Purpose::valid) return true;
    if (selection.purpose == Selection::Purpose::train) return false;
    // The end of a text is held out in whole windows, if it has one.
    return part.takes || part.end - part.begin < format_->stride() + format_->overlap();
  }

  std::shared_ptr<WindowFormat const> format_;
  std::string cache_;
  std::shared_ptr<TokenStream const> stream_;
  bool joins_ = true;
  bool keeps_all_rows_ = false;
  std::uint64_t reading_digest_ = 0;
};

}  // namespace

std::shared_ptr<ExampleSource> open_stream(Paths const& files, SourceContext const& context) {
  return std::make_shared<Stream>(files, context);
}

}  // namespace keel
