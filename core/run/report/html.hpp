#pragma once

#include <string>
#include <string_view>
#include <vector>

// Functions here and in chart.hpp take plain text, which they escape, and return markup. Only a
// parameter named `markup` is used as it is.
namespace keel::html {

std::string escape(std::string_view text);

/// A whole page, with no script and nothing to fetch.
std::string page(std::string_view title, std::string_view markup);

std::string heading(std::string_view text);
std::string note(std::string_view text);
std::string card(std::string_view title, std::string_view markup);
/// Cards side by side, where there is room.
std::string grid(std::string_view markup);
std::string folded(std::string_view summary, std::string_view markup, bool open = false);

using Row = std::vector<std::string>;

/// Columns after the first `text_columns` are set to the right.
std::string table(Row const& header, std::vector<Row> const& rows, std::size_t text_columns = 1);

/// Large figures with a caption each: {caption, figure}.
std::string figures(std::vector<std::pair<std::string, std::string>> const& entries);

char const* colour(std::size_t series);
/// Name `i` gets `colour(i)`.
std::string legend(std::vector<std::string> const& names);

std::string percent(double share);

}  // namespace keel::html
