//! The answer to one scrape, as it is put together.

use std::fmt;

use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder, text},
    metrics::{MetricType, TypedMetric, counter::ConstCounter, gauge::ConstGauge, histogram::Histogram},
    registry::Registry,
};

pub(super) type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
pub(super) struct Page(Registry);

/// A help text gets its full stop here, and a counter's name its `_total`.
impl Page {
    pub fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.gauges(name, help, [(Labels::new(), value)]);
    }

    pub fn counter(&mut self, name: &str, help: &str, value: f64) {
        self.counters(name, help, [(Labels::new(), value)]);
    }

    pub fn gauges(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
        let series = series.into_iter().map(|(labels, value)| (labels, ConstGauge::new(value)));
        self.0.register(name, help, Series(series.collect()));
    }

    pub fn counters(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
        let series = series.into_iter().map(|(labels, value)| (labels, ConstCounter::new(value)));
        self.0.register(name, help, Series(series.collect()));
    }

    pub fn histograms(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, Histogram)>,
    ) {
        self.0.register(name, help, Series(series.into_iter().collect()));
    }

    pub fn text(self) -> String {
        let mut text = String::new();
        text::encode(&mut text, &self.0).expect("a string has room, and any f64 can be written");
        text
    }
}

/// The library writes a value as it is given, and a group's name can be any text.
pub(super) fn label(name: &'static str, value: impl fmt::Display) -> (&'static str, String) {
    let value = value.to_string();
    let mut escaped = String::with_capacity(value.len());
    for symbol in value.chars() {
        match symbol {
            '\\' | '"' => escaped.extend(['\\', symbol]),
            '\n' => escaped.push_str("\\n"),
            // The format has no escape for these, and Prometheus refuses a whole page over a NUL. Two names
            // must not come out the same either, so the mark that stands for them is itself doubled.
            _ if symbol.is_control() => escaped.extend(format!("\u{fffd}{:02x}", symbol as u32).chars()),
            '\u{fffd}' => escaped.extend([symbol, symbol]),
            _ => escaped.push(symbol),
        }
    }
    (name, escaped)
}

/// The series of one metric. Unlike the library's families, they keep their order.
#[derive(Debug)]
struct Series<M>(Vec<(Labels, M)>);

impl<M: EncodeMetric + TypedMetric> EncodeMetric for Series<M> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        match self.0.as_slice() {
            [(labels, only)] if labels.is_empty() => only.encode(encoder),
            all => all.iter().try_for_each(|(labels, metric)| metric.encode(encoder.encode_family(labels)?)),
        }
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }
}
