//! Writes Prometheus' text format, for the agent, the controller and `capacity`.
//! <https://prometheus.io/docs/instrumenting/exposition_formats/#text-based-format>

use std::fmt::Write;

/// One value of a metric, with its labels.
pub struct Sample {
    labels: String,
    value: f64,
}

impl Sample {
    /// `labels` are pairs of a name and any text.
    pub fn new(labels: &[(&str, &str)], value: f64) -> Self {
        let pairs: Vec<String> = labels
            .iter()
            .map(|(name, text)| format!("{name}=\"{}\"", escape(text)))
            .collect();

        let labels = if pairs.is_empty() {
            String::new()
        } else {
            format!("{{{}}}", pairs.join(","))
        };
        Self { labels, value }
    }
}

/// A page of metrics whose names all start with one prefix.
pub struct MetricsPage {
    prefix: &'static str,
    text: String,
}

impl MetricsPage {
    /// `prefix` has no trailing underscore: `plimsoll_agent`.
    pub fn new(prefix: &'static str) -> Self {
        Self {
            prefix,
            text: String::new(),
        }
    }

    /// Adds a metric, unless it has no samples. A name that ends in `_total` makes it a counter.
    pub fn add(&mut self, name: &str, help: &str, samples: &[Sample]) {
        if samples.is_empty() {
            return;
        }

        let name = format!("{}_{name}", self.prefix);
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for Sample { labels, value } in samples {
            let _ = writeln!(self.text, "{name}{labels} {value}");
        }
    }

    /// Adds a metric that has one value and no labels.
    pub fn add_one(&mut self, name: &str, help: &str, value: f64) {
        self.add(name, help, &[Sample::new(&[], value)]);
    }

    /// The page, each line ended by a newline.
    pub fn into_text(self) -> String {
        self.text
    }
}

/// The newline is the only control character that the format can spell; the others become spaces.
fn escape(text: &str) -> String {
    text.replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n")
        .replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_text_and_an_empty_metric_is_left_out() {
        let mut page = MetricsPage::new("plimsoll");
        page.add("absent", "Has no samples.", &[]);
        page.add(
            "errors_total",
            "Errors.",
            &[Sample::new(&[("nic", "a\"\\\nb")], 3.0)],
        );

        assert_eq!(
            page.into_text(),
            "# HELP plimsoll_errors_total Errors.\n\
             # TYPE plimsoll_errors_total counter\n\
             plimsoll_errors_total{nic=\"a\\\"\\\\\\nb\"} 3\n"
        );
    }
}
