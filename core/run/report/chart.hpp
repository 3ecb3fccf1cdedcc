#pragma once

#include <string>
#include <vector>

#include "run/report/axis.hpp"

namespace keel::html {

/// An SVG plot under construction. What is drawn later lies on top.
class Chart {
 public:
  Chart(Axis x, Axis y, std::string const& x_title, double width, double height);

  struct Point {
    double x = 0;
    double y = 0;
  };

  void line(std::vector<Point> const& points, std::size_t series);
  void dots(std::vector<Point> const& points, std::size_t series);
  void area(std::vector<Point> const& outline, std::size_t series, double opacity);
  /// `label` is drawn inside, if it fits.
  void box(Point low, Point high, std::size_t series, std::string const& label,
           std::string const& tooltip);
  /// A dashed level.
  void limit(double y, std::string const& label);
  /// An invisible column that shows `tooltip` under the pointer.
  void probe(double from, double to, std::string const& tooltip);

  std::string markup() const;

 private:
  double left_of(double x) const;
  double top_of(double y) const;
  std::string coordinates(std::vector<Point> const& points) const;

  Axis x_;
  Axis y_;
  double width_;
  double height_;
  std::string markup_;
};

/// Values by step. One that is not finite leaves a gap.
struct Curve {
  std::string name;
  std::size_t series = 0;
  std::vector<Chart::Point> points;
  /// Rates get a harmonic mean, in which a slow step counts for the time that it took.
  bool is_rate = false;
};

/// Long curves are drawn as the mean of every few steps, in a band from their least to their
/// greatest, so that the page stays small and no spike is lost. Empty if no value is finite.
std::string curve_chart(std::vector<Curve> const& curves, bool from_zero = false);

}  // namespace keel::html
