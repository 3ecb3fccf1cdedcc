#include "data/lengths.hpp"

#include <fmt/core.h>

#include "base/units.hpp"
#include "data/rows/row_encoder.hpp"

namespace keel {

void RowTally::add(EncodedRow const& row) {
  if (!row.left_out.empty()) {
    constexpr int most_named = 5;
    auto& [rows, places] = left_out_[row.left_out];
    // The cache may serve the same file in another folder.
    Position const place{std::filesystem::path(row.where.file).filename(), row.where.line};
    if (rows <= most_named)
      places += (rows > 0 ? ", " : "") + (rows < most_named ? to_string(place) : "...");
    ++rows;
    return;
  }
  ++rows_;
  ++rows_by_length_[row.length];
  sums_.tokens += row.tokens;
  sums_.cut_tokens += row.cut_tokens;
  sums_.counted_labels += row.counted_labels.value_or(0);
  sums_.truncated_rows += row.cut_tokens > 0 ? 1 : 0;
  sums_.rows_without_labels += row.counted_labels == 0 ? 1 : 0;
  sums_.merged_prompts += row.merged_prompt ? 1 : 0;
  sums_.conversations += row.conversation ? 1 : 0;
  sums_.packed_rows += row.packed ? 1 : 0;
  sums_.paired_rows += row.paired ? 1 : 0;
}

RowFacts RowTally::facts() const {
  auto facts = sums_;
  std::int64_t shorter = 0;
  for (auto const& [length, rows] : rows_by_length_) {
    if (2 * shorter < rows_) facts.median = length;
    if (100 * shorter < 95 * rows_) facts.percentile_95 = length;
    facts.longest = length;
    shorter += rows;
  }
  return facts;
}

std::string RowTally::left_out() const {
  std::string lines;
  for (auto const& [reason, some] : left_out_) {
    lines += fmt::format("left out {}, since such rows {}: {}.\n", counted(some.rows, "row"),
                         reason, some.first_places);
  }
  return lines;
}

std::string describe_lengths(RowFacts const& facts, std::int64_t rows) {
  auto text = fmt::format("{} rows with {} tokens (median {}, 95% up to {}, longest {}); ", rows,
                          facts.tokens, facts.median, facts.percentile_95, facts.longest);
  if (facts.counted_labels > 0) text += fmt::format("{} labels count; ", facts.counted_labels);
  return text + fmt::format("{} tokens ({:.1f}%) are cut off", facts.cut_tokens,
                            100 * static_cast<double>(facts.cut_tokens) /
                                static_cast<double>(facts.tokens));
}

std::vector<std::string> remarks_on(RowFacts const& facts, std::int64_t rows, std::int64_t seq) {
  std::vector<std::string> remarks;
  auto const remark = [&](std::int64_t count, std::string const& what) {
    if (count > 0) remarks.push_back(fmt::format("{} of {} rows {}", count, rows, what));
  };
  remark(facts.truncated_rows, fmt::format("were truncated to data.seq_len, {} tokens.", seq));
  remark(facts.rows_without_labels, facts.truncated_rows > 0
                                        ? "have no label that counts within that length."
                                        : "have no label that counts.");
  remark(facts.merged_prompts,
         "have a prompt whose last token merges with the completion, as a final space does. The "
         "model will not see that token after the prompt alone.");
  return remarks;
}

}  // namespace keel
