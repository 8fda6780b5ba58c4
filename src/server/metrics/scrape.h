#pragma once

#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <string>
#include <utility>
#include <vector>

namespace outrider::server {

using prometheus::Histogram;
using Labels = std::vector<prometheus::ClientMetric::Label>;

// Series that share a prefix and some labels. Those of one name must be added one after another.
class Scrape {
 public:
  explicit Scrape(std::string prefix, Labels labels = {}) : prefix_(std::move(prefix)), labels_(std::move(labels)) {}

  template <typename Number>
  void gauge(const char* name, const char* help, Number value, const Labels& labels = {}) {
    add(name, help, Type::Gauge, labels).gauge.value = static_cast<double>(value);
  }

  template <typename Number>
  void counter(const char* name, const char* help, Number value, const Labels& labels = {}) {
    add(name, help, Type::Counter, labels).counter.value = static_cast<double>(value);
  }

  void histogram(const char* name, const char* help, const Histogram& histogram, const Labels& labels = {}) {
    add(name, help, Type::Histogram, labels).histogram = histogram.Collect().histogram;
  }

  void summary(const char* name, const char* help, const prometheus::ClientMetric::Summary& summary,
               const Labels& labels) {
    add(name, help, Type::Summary, labels).summary = summary;
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  using Type = prometheus::MetricType;

  prometheus::ClientMetric& add(const char* name, const char* help, Type type, const Labels& labels) {
    const std::string full_name = prefix_ + name;
    if (families_.empty() || families_.back().name != full_name) families_.push_back({full_name, help, type});
    prometheus::ClientMetric& series = families_.back().metric.emplace_back();
    series.label = labels_;
    series.label.insert(series.label.end(), labels.begin(), labels.end());
    return series;
  }

  std::string prefix_;
  Labels labels_;
  std::vector<prometheus::MetricFamily> families_;
};

}  // namespace outrider::server
