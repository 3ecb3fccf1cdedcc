#include "data/sources/windows.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/bisect.hpp"
#include "base/stop_request.hpp"
#include "data/sources/corpus_cache.hpp"

namespace keel {
namespace {

/// Tokens [begin, end) of a stream, and the items that a dataset has before them.
struct TokenRun {
  std::int64_t items_before = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// Runs in order, and an empty one after them. The cache holds them, since there may be billions.
class TokenRuns {
 public:
  /// How many items a run of so many tokens gives.
  using Measure = std::function<std::int64_t(std::int64_t tokens)>;

  explicit TokenRuns(TokenRun only) : only_(only) {}

  /// With `joins`, neighbouring documents are one run.
  TokenRuns(StreamPart const& part, bool joins, Measure const& measure, std::string const& settings,
            std::filesystem::path const& cache) {
    auto const build = [&](Corpus& corpus) { list(part, joins, measure, corpus.words); };
    auto const key = fmt::format("runs {} {} {} {} {}", part.stream->settings(), part.begin,
                                 part.end, part.settings, settings);
    table_ = obtain_corpus(cache, {{}, key, small_if_few(part.stream->documents()), build}).words;
  }

  TokenRun at(std::int64_t index) const {
    if (table_.size() > 0) return table_.at<TokenRun>(index);
    return index == 0 ? only_ : TokenRun{only_.end - only_.begin};
  }
  std::int64_t count() const { return table_.size() > 0 ? table_.count<TokenRun>() - 1 : 1; }
  std::int64_t items() const { return at(count()).items_before; }
  std::int64_t index_with(std::int64_t item) const {
    return last_index_where(count(), [&](auto index) { return at(index).items_before <= item; });
  }

 private:
  static void list(StreamPart const& part, bool joins, Measure const& measure, Blob& table) {
    constexpr std::size_t runs_in_block = 1 << 10;
    std::vector<TokenRun> runs;
    auto const flush = [&] {
      heed_stop_request();
      table.append(runs.data(), std::ssize(runs) * static_cast<std::int64_t>(sizeof(TokenRun)));
      runs.clear();
    };
    TokenRun open;
    auto const close = [&] {
      auto const items = measure(open.end - open.begin);
      if (items > 0) runs.push_back(open);
      if (runs.size() == runs_in_block) flush();
      return open.items_before + items;
    };
    part.stream->for_each_document(part.begin, part.end, [&](auto const& document) {
      if (part.takes && !part.takes(document.index)) return;
      auto const begin = std::max(document.begin, part.begin);
      if (!joins || begin != open.end) open = {close(), begin};
      open.end = std::min(document.end, part.end);
    });
    auto const items = close();
    runs.push_back({items});
    flush();
  }

  TokenRun only_;
  Blob table_;
};

/// `starts` are where each document but the first begins among the ids.
Example window_of(WindowFormat const& format, Words ids, Words starts = {}) {
  auto const& inputs = format.inputs;
  Example example(inputs.all.size());
  if (int const index = inputs.derived_labels(); index >= 0 && !starts.empty()) {
    auto& labels = example[index].emplace(ids);
    for (auto const start : starts) labels[start] = ignored_label;
  }
  example[inputs.find(ModelInput::Use::ids)] =
      format.causal() ? std::move(ids) : format.tokenizer.frame(ids).ids;
  std::erase(starts, inputs.seq);  // that token is a label only
  if (!starts.empty()) example.emplace_back(std::move(starts));
  return example;
}

std::int64_t windows_with_tail(std::int64_t tokens, std::int64_t stride, std::int64_t overlap) {
  return ceil_div(std::max<std::int64_t>(tokens - overlap, 0), stride);
}

class JoinedWindows : public Examples {
 public:
  JoinedWindows(std::shared_ptr<TokenStream const> stream, TokenRuns runs,
                std::shared_ptr<WindowFormat const> format, JoinedOptions options)
      : stream_(std::move(stream)),
        runs_(std::move(runs)),
        format_(std::move(format)),
        options_(options),
        tokens_(runs_.items()),
        stride_(format_->stride()) {}

  std::int64_t items() const override { return tokens_; }
  bool counts_tokens() const override { return true; }
  std::int64_t stride() const override { return stride_; }

  std::int64_t examples_in(std::int64_t tokens, std::int64_t stride) const override {
    if (options_.keeps_tail) return windows_with_tail(tokens, stride, format_->overlap());
    return std::max<std::int64_t>(tokens - format_->overlap(), 0) / stride;
  }

  std::string shortage() const override {
    if (options_.keeps_tail) return fmt::format("{} tokens, and so nothing to predict", tokens_);
    return fmt::format("{} tokens, and one window of data.seq_len {} takes {}", tokens_,
                       format_->inputs.seq, stride_ + format_->overlap());
  }

  Example starting_at(std::int64_t token) const override {
    token = std::min(token, tokens_ - 1);
    auto const length = std::min(stride_ + format_->overlap(), tokens_ - token);
    Words ids;
    Words starts;
    for (auto index = runs_.index_with(token); std::ssize(ids) < length; ++index) {
      auto const run = runs_.at(index);
      auto const before = std::ssize(ids);
      auto const begin = run.begin + token + before - run.items_before;
      auto const end = std::min(run.end, begin + length - before);
      stream_->append_ids(begin, end, ids);
      if (!options_.keeps_documents_apart) continue;
      stream_->for_each_document(begin, end, [&](auto const& document) {
        auto const start = before + document.begin - begin;
        if (start > 0) starts.push_back(static_cast<std::int32_t>(start));
      });
    }
    return window_of(*format_, std::move(ids), std::move(starts));
  }

 private:
  std::shared_ptr<TokenStream const> stream_;
  TokenRuns runs_;
  std::shared_ptr<WindowFormat const> format_;
  JoinedOptions options_;
  std::int64_t tokens_;
  std::int64_t stride_;
};

class DocumentWindows : public Examples {
 public:
  DocumentWindows(std::shared_ptr<TokenStream const> stream, TokenRuns documents,
                  std::shared_ptr<WindowFormat const> format)
      : stream_(std::move(stream)),
        documents_(std::move(documents)),
        format_(std::move(format)),
        windows_(documents_.items()),
        stride_(format_->stride()) {}

  std::int64_t items() const override { return windows_; }

  Example starting_at(std::int64_t window) const override {
    auto const document = documents_.at(documents_.index_with(window));
    auto const begin = document.begin + (window - document.items_before) * stride_;
    Words ids;
    stream_->append_ids(begin, std::min(document.end, begin + stride_ + format_->overlap()), ids);
    return window_of(*format_, std::move(ids));
  }

 private:
  std::shared_ptr<TokenStream const> stream_;
  TokenRuns documents_;
  std::shared_ptr<WindowFormat const> format_;
  std::int64_t windows_;
  std::int64_t stride_;
};

}  // namespace

std::int64_t WindowFormat::stride() const {
  return inputs.seq - (causal() ? 0 : std::ssize(tokenizer.frame({}).ids));
}

std::shared_ptr<Examples> joined_windows(StreamPart const& part,
                                         std::shared_ptr<WindowFormat const> format,
                                         JoinedOptions options,
                                         std::filesystem::path const& cache) {
  auto runs = part.takes ? TokenRuns(part, true, std::identity(), "joined", cache)
                         : TokenRuns({0, part.begin, part.end});
  return std::make_shared<JoinedWindows>(part.stream, std::move(runs), std::move(format), options);
}

std::shared_ptr<Examples> document_windows(StreamPart const& part,
                                           std::shared_ptr<WindowFormat const> format,
                                           std::filesystem::path const& cache) {
  auto const stride = format->stride();
  auto const overlap = format->overlap();
  auto const windows = [&](std::int64_t tokens) {
    return windows_with_tail(tokens, stride, overlap);
  };
  TokenRuns documents(part, false, windows, fmt::format("apart {} {}", stride, overlap), cache);
  return std::make_shared<DocumentWindows>(part.stream, std::move(documents), std::move(format));
}

}  // namespace keel
