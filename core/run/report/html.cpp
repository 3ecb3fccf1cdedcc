#include "run/report/html.hpp"

#include <fmt/core.h>

#include <array>

namespace keel::html {
namespace {

constexpr std::string_view style = R"(
:root { color-scheme: light dark; --ink: #1c2330; --faint: #626c7c; --rule: #e1e5eb; --paper: #f5f6f8; --card: #fff }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6e9ef; --faint: #9aa4b4; --rule: #333b48; --paper: #14181f; --card: #1d232d }
}
body { margin: 0 auto; padding: 24px 16px; max-width: 1200px; background: var(--paper); color: var(--ink);
       font: 14px/1.5 system-ui, sans-serif; overflow-wrap: break-word }
h1 { font-size: 22px; margin: 0 0 16px }
h2 { font-size: 17px; margin: 28px 0 10px }
h3 { font-size: 14px; margin: 0 0 6px }
p { color: var(--faint); margin: 6px 0 }
section { background: var(--card); border: 1px solid var(--rule); border-radius: 8px; padding: 12px 16px;
          margin-bottom: 12px; overflow-x: auto }
summary { cursor: pointer; font-weight: 600; margin: 10px 0 }
.grid { display: grid; column-gap: 12px; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)) }
.figures { display: flex; flex-wrap: wrap; gap: 8px 40px; color: var(--faint) }
.figures b { display: block; font-size: 20px; color: var(--ink) }
.legend { display: flex; flex-wrap: wrap; gap: 0 16px; margin: 6px 0 }
.legend i { display: inline-block; width: 10px; height: 10px; border-radius: 2px; margin-right: 6px }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: 3px 8px; text-align: left; border-bottom: 1px solid var(--rule) }
th { color: var(--faint); font-weight: 500 }
tr:last-child td { border: 0 }
.right { text-align: right; white-space: nowrap }
svg { display: block; width: 100%; font-size: 11px }
svg text { fill: var(--faint) }
svg line { stroke: var(--rule) }
svg .limit { stroke: var(--faint); stroke-dasharray: 4 3 }
svg .inside { fill: #fff; pointer-events: none }
.probe { fill: transparent }
.probe:hover { fill: #8885 }
)";

std::string row_of(char const* cell, Row const& row, std::size_t text_columns) {
  std::string markup = "<tr>";
  for (std::size_t i = 0; i < row.size(); ++i) {
    markup += fmt::format("<{0}{1}>{2}</{0}>", cell, i < text_columns ? "" : " class=\"right\"",
                          escape(row[i]));
  }
  return markup + "</tr>\n";
}

}  // namespace

std::string escape(std::string_view text) {
  std::string markup;
  for (char const c : text) {
    switch (c) {
      case '&': markup += "&amp;"; break;
      case '<': markup += "&lt;"; break;
      case '>': markup += "&gt;"; break;
      case '"': markup += "&quot;"; break;
      case '\'': markup += "&#39;"; break;
      default: markup += c;
    }
  }
  return markup;
}

std::string page(std::string_view title, std::string_view markup) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}</title><style>{1}</style></head>
<body><h1>{0}</h1>
{2}</body></html>
)",
                     escape(title), style, markup);
}

std::string heading(std::string_view text) { return fmt::format("<h2>{}</h2>\n", escape(text)); }
std::string note(std::string_view text) { return fmt::format("<p>{}</p>\n", escape(text)); }
std::string grid(std::string_view markup) {
  return fmt::format("<div class=\"grid\">{}</div>\n", markup);
}

std::string card(std::string_view title, std::string_view markup) {
  auto const top = title.empty() ? "" : fmt::format("<h3>{}</h3>", escape(title));
  return fmt::format("<section>{}{}</section>\n", top, markup);
}

std::string folded(std::string_view summary, std::string_view markup, bool open) {
  return fmt::format("<details{}><summary>{}</summary>{}</details>\n", open ? " open" : "",
                     escape(summary), markup);
}

std::string table(Row const& header, std::vector<Row> const& rows, std::size_t text_columns) {
  auto markup = "<table>" + row_of("th", header, text_columns);
  for (auto const& row : rows) markup += row_of("td", row, text_columns);
  return markup + "</table>\n";
}

std::string figures(std::vector<std::pair<std::string, std::string>> const& entries) {
  std::string markup = "<div class=\"figures\">";
  for (auto const& [caption, figure] : entries)
    markup += fmt::format("<div><b>{}</b>{}</div>", escape(figure), escape(caption));
  return markup + "</div>\n";
}

char const* colour(std::size_t series) {
  static constexpr std::array palette = {"#2f74d0", "#e07b1f", "#2a9d74", "#c8468c", "#8160cc",
                                         "#7f8896", "#b3960f", "#1ea5bd", "#cf4436", "#8a5f3c"};
  return palette.at(series % palette.size());
}

std::string legend(std::vector<std::string> const& names) {
  std::string markup = "<div class=\"legend\">";
  for (std::size_t i = 0; i < names.size(); ++i) {
    markup +=
        fmt::format("<span><i style=\"background:{}\"></i>{}</span>", colour(i), escape(names[i]));
  }
  return markup + "</div>\n";
}

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

}  // namespace keel::html
