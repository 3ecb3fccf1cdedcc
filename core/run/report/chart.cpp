#include "run/report/chart.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "run/report/html.hpp"

namespace keel::html {
namespace {

constexpr double left_margin = 64;
constexpr double right_margin = 16;
constexpr double top_margin = 12;
constexpr double bottom_margin = 36;
constexpr double most_chart_columns = 250;
constexpr std::size_t most_dots = 60;

/// The values of a curve that fall into one column of the plot.
struct Column {
  double first_x = 0;
  double last_x = 0;
  double low = 0;
  double high = 0;
  double sum = 0;
  double count = 0;
  bool after_gap = false;
  bool is_rate = false;

  double x() const { return (first_x + last_x) / 2; }
  double mean() const { return is_rate ? count / sum : sum / count; }
};

/// Leaves room to add values up, and to take a margin around them.
bool is_drawable(double y) { return y == 0 || (std::abs(y) < 1e100 && std::abs(y) > 1e-100); }

std::map<std::int64_t, Column> columns_of(Curve const& curve, double origin, double width) {
  std::map<std::int64_t, Column> columns;
  bool gap = false;
  for (auto const& [x, y] : curve.points) {
    if (!is_drawable(y)) {
      gap = true;
      continue;
    }
    auto const index = static_cast<std::int64_t>((x - origin) / width);
    Column const fresh{x, x, y, y, 0, 0, gap && !columns.contains(index - 1), curve.is_rate};
    auto& column = columns.try_emplace(index, fresh).first->second;
    column.last_x = x;
    column.low = std::min(column.low, y);
    column.high = std::max(column.high, y);
    column.sum += curve.is_rate ? 1 / std::max(y, 1e-100) : y;
    ++column.count;
    gap = false;
  }
  return columns;
}

void draw_run(Chart& chart, std::vector<Column> const& run, std::size_t series, bool dotted) {
  std::vector<Chart::Point> means;
  std::vector<Chart::Point> band;
  for (auto const& column : run) means.push_back({column.x(), column.mean()});
  if (std::any_of(run.begin(), run.end(), [](auto const& column) { return column.count > 1; })) {
    for (auto const& column : run) band.push_back({column.x(), column.high});
    for (auto column = run.rbegin(); column != run.rend(); ++column)
      band.push_back({column->x(), column->low});
    chart.area(band, series, 0.22);
  }
  chart.line(means, series);
  if (dotted || run.size() == 1) chart.dots(means, series);
}

void draw_curve(Chart& chart, std::map<std::int64_t, Column> const& columns, std::size_t series) {
  std::vector<Column> run;
  for (auto const& entry : columns) {
    if (entry.second.after_gap && !run.empty())
      draw_run(chart, std::exchange(run, {}), series, columns.size() <= most_dots);
    run.push_back(entry.second);
  }
  if (!run.empty()) draw_run(chart, run, series, columns.size() <= most_dots);
}

std::string reading(std::string const& name, Column const& column) {
  if (column.count == 1)
    return fmt::format("{}: {} at step {}", name, short_number(column.low), column.first_x);
  return fmt::format("{}: {} ({} to {}) over steps {} to {}", name, short_number(column.mean()),
                     short_number(column.low), short_number(column.high), column.first_x,
                     column.last_x);
}

}  // namespace

Chart::Chart(Axis x, Axis y, std::string const& x_title, double width, double height)
    : x_(std::move(x)), y_(std::move(y)), width_(width), height_(height) {
  for (auto const& [value, label] : y_.ticks) {
    markup_ += fmt::format(
        R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/><text x="{3}" y="{2:.1f}" dy="4" text-anchor="end">{4}</text>)",
        left_margin, width_ - right_margin, top_of(value), left_margin - 6, escape(label));
  }
  auto const below = [&](double left, double top, std::string const& text) {
    markup_ += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", left, top,
                           escape(text));
  };
  for (auto const& [value, label] : x_.ticks)
    below(left_of(value), height_ - bottom_margin + 16, label);
  below((left_margin + width_ - right_margin) / 2, height_ - 4, x_title);
}

double Chart::left_of(double x) const {
  return left_margin + x_.share(x) * (width_ - left_margin - right_margin);
}
double Chart::top_of(double y) const {
  return top_margin + (1 - y_.share(y)) * (height_ - top_margin - bottom_margin);
}

std::string Chart::coordinates(std::vector<Point> const& points) const {
  std::string text;
  for (auto const& point : points)
    text += fmt::format("{:.1f},{:.1f} ", left_of(point.x), top_of(point.y));
  return text;
}

void Chart::line(std::vector<Point> const& points, std::size_t series) {
  markup_ += fmt::format(
      R"(<polyline fill="none" stroke="{}" stroke-width="1.5" stroke-linejoin="round" points="{}"/>)",
      colour(series), coordinates(points));
}

void Chart::dots(std::vector<Point> const& points, std::size_t series) {
  for (auto const& point : points) {
    markup_ += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5" fill="{}"/>)",
                           left_of(point.x), top_of(point.y), colour(series));
  }
}

void Chart::area(std::vector<Point> const& outline, std::size_t series, double opacity) {
  markup_ += fmt::format(R"(<polygon fill="{}" opacity="{}" points="{}"/>)", colour(series),
                         opacity, coordinates(outline));
}

void Chart::box(Point low, Point high, std::size_t series, std::string const& label,
                std::string const& tooltip) {
  double const left = left_of(low.x);
  double const width = left_of(high.x) - left;
  double const top = top_of(high.y);
  double const height = top_of(low.y) - top;
  markup_ += fmt::format(
      R"(<rect x="{:.2f}" y="{:.1f}" width="{:.2f}" height="{:.1f}" fill="{}"><title>{}</title></rect>)",
      left, top, width - std::min(1.0, width / 8), height, colour(series), escape(tooltip));
  if (width < 7.5 * static_cast<double>(label.size()) + 2 || height < 12) return;
  markup_ += fmt::format(
      R"(<text class="inside" x="{:.1f}" y="{:.1f}" dy="4" text-anchor="middle">{}</text>)",
      left + width / 2, top + height / 2, escape(label));
}

void Chart::limit(double y, std::string const& label) {
  markup_ += fmt::format(
      R"(<line class="limit" x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/><text x="{1}" y="{2:.1f}" dy="-4" text-anchor="end">{3}</text>)",
      left_margin, width_ - right_margin, top_of(y), escape(label));
}

void Chart::probe(double from, double to, std::string const& tooltip) {
  double const left = left_of(std::max(from, x_.low));
  markup_ += fmt::format(
      R"(<rect class="probe" x="{:.1f}" y="{}" width="{:.1f}" height="{}"><title>{}</title></rect>)",
      left, top_margin, std::max(left_of(std::min(to, x_.high)) - left, 1.0),
      height_ - top_margin - bottom_margin, escape(tooltip));
}

std::string Chart::markup() const {
  return fmt::format("<svg viewBox=\"0 0 {} {}\">{}</svg>\n", width_, height_, markup_);
}

std::string curve_chart(std::vector<Curve> const& curves, bool from_zero) {
  Chart::Point low{HUGE_VAL, from_zero ? 0 : HUGE_VAL};
  Chart::Point high{-HUGE_VAL, -HUGE_VAL};
  for (auto const& curve : curves) {
    for (auto const& [x, y] : curve.points) {
      low = {std::min(low.x, x), is_drawable(y) ? std::min(low.y, y) : low.y};
      high = {std::max(high.x, x), is_drawable(y) ? std::max(high.y, y) : high.y};
    }
  }
  if (low.y > high.y) return "";
  auto const steps =
      low.x == high.x ? count_axis(low.x - 1, high.x + 1) : count_axis(low.x, high.x);
  auto const values = value_axis(low.y, high.y);
  Chart chart(steps, values, values.logarithmic ? "step (values on a log scale)" : "step", 560,
              250);
  double const width = std::ceil((high.x - low.x + 1) / most_chart_columns);
  std::map<std::int64_t, std::string> readings;
  for (auto const& curve : curves) {
    auto const columns = columns_of(curve, low.x, width);
    draw_curve(chart, columns, curve.series);
    for (auto const& [index, column] : columns)
      readings[index] += reading(curve.name, column) + "\n";
  }
  for (auto const& [index, text] : readings) {
    double const from = low.x + static_cast<double>(index) * width - 0.5;
    chart.probe(from, from + width, text);
  }
  return chart.markup();
}

}  // namespace keel::html
