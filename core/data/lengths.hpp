#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace keel {

struct EncodedRow;

/// What reading some rows found. The cache keeps it as bytes.
struct RowFacts {
  std::int64_t tokens = 0;  // before truncation, like the three lengths
  std::int64_t median = 0;
  std::int64_t percentile_95 = 0;
  std::int64_t longest = 0;
  std::int64_t cut_tokens = 0;
  std::int64_t counted_labels = 0;
  std::int64_t truncated_rows = 0;
  std::int64_t rows_without_labels = 0;
  std::int64_t merged_prompts = 0;
  std::int64_t paired_rows = 0;
  std::int64_t conversations = 0;
  std::int64_t packed_rows = 0;
};

class RowTally {
 public:
  void add(EncodedRow const& row);
  RowFacts facts() const;
  /// A line for each reason for which rows were left out.
  std::string left_out() const;

 private:
  RowFacts sums_;
  std::map<std::int64_t, std::int64_t> rows_by_length_;
  std::int64_t rows_ = 0;
  struct LeftOut {
    std::int64_t rows = 0;
    std::string first_places;
  };
  std::map<std::string, LeftOut> left_out_;
};

/// "9 rows of 120 tokens ...", for rows that have any.
std::string describe_lengths(RowFacts const& facts, std::int64_t rows);

/// What the user should know of the rows, a sentence each.
std::vector<std::string> remarks_on(RowFacts const& facts, std::int64_t rows, std::int64_t seq);

}  // namespace keel
