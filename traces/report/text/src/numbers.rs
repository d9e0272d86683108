//! Number formats. `web-static/lib/format.js` implements the same ones from the tables here.

use serde::Serialize;

/// Displayed for a value that does not exist, as opposed to one that is zero.
pub const ABSENT: &str = "–";

/// A series of units, each `step` times the one before.
#[derive(Serialize)]
pub struct UnitScale {
    step: f64,
    /// Appended to the number, with any space before the unit.
    suffixes: &'static [&'static str],
}

pub const DURATION_UNITS: UnitScale = UnitScale {
    step: 1000.0,
    suffixes: &[" ns", " µs", " ms", " s"],
};

pub const BYTE_UNITS: UnitScale = UnitScale {
    step: 1024.0,
    suffixes: &[" B", " KiB", " MiB", " GiB", " TiB"],
};

pub const COUNT_UNITS: UnitScale = UnitScale {
    step: 1000.0,
    suffixes: &["", "k", "M", "G", "T"],
};

/// Pairs of a singular noun's suffix and its plural replacement. The first match applies.
pub const PLURAL_SUFFIXES: [(&str, &str); 3] = [("y", "ies"), ("ch", "ches"), ("", "s")];

impl UnitScale {
    /// Three significant digits in the largest unit that fits; an integer in the smallest unit.
    fn format(&self, mut value: f64) -> String {
        let mut unit = 0;
        while value.abs() >= 999.5 && unit + 1 < self.suffixes.len() {
            value /= self.step;
            unit += 1;
        }
        let decimals = match value.abs() {
            _ if unit == 0 => 0,
            ..9.995 => 2,
            ..99.95 => 1,
            _ => 0,
        };
        format!("{value:.decimals$}{}", self.suffixes[unit])
    }
}

/// `12 ns`, `1.50 µs`, `340 ms`, `2.00 s`.
pub fn format_duration(ns: f64) -> String {
    DURATION_UNITS.format(ns)
}

/// `512 B`, `1.50 KiB`, `20.0 MiB`.
pub fn format_bytes(byte_count: f64) -> String {
    BYTE_UNITS.format(byte_count)
}

/// `1,234,567`.
pub fn format_count(count: u64) -> String {
    let digits = count.to_string();
    let mut grouped = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// At most seven characters: `99,999`, `123k`, `1.23M`, `2e19`.
pub fn format_short_count(count: u64) -> String {
    match count {
        ..100_000 => format_count(count),
        100_000..999_500_000_000_000 => COUNT_UNITS.format(count as f64),
        _ => format!("{:.0e}", count as f64),
    }
}

/// A mean of counts: `3`, `2.5`, `1,200`.
pub fn format_mean(value: f64) -> String {
    if value < 100.0 && (value - value.round()).abs() >= 0.05 {
        format!("{value:.1}")
    } else {
        format_count(value.round() as u64)
    }
}

/// A rate without its unit: `0.025`, `2.5`, `1,200`, `123k`.
pub fn format_rate(rate: f64) -> String {
    match rate {
        0.0005..0.095 => format!("{rate:.3}"),
        ..100.0 => format_mean(rate),
        _ => format_short_count(rate as u64),
    }
}

/// `1 thunk`, `1,200 thunks`, `2.5 copies`, `3 branches`.
pub fn format_plural(value: f64, noun: &str) -> String {
    let number = format_mean(value);
    let inflect = |&(singular, plural)| Some((noun.strip_suffix::<&str>(singular)?, plural));
    match PLURAL_SUFFIXES.iter().find_map(inflect) {
        Some((stem, suffix)) if number != "1" => format!("{number} {stem}{suffix}"),
        _ => format!("{number} {noun}"),
    }
}

/// Formats a `fraction` from 0 to 1. Only exactly 0 is `0%`, and only exactly 1 is `100%`.
pub fn format_percent(fraction: f64) -> String {
    if fraction > 0.0 && fraction < 0.005 {
        "<1%".into()
    } else if (0.995..1.0).contains(&fraction) {
        ">99%".into()
    } else {
        format!("{:.0}%", fraction * 100.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scaled_values_keep_three_digits_across_unit_boundaries() {
        let values = [0.0, 12.4, 999.4, 999.6, 9_996.0, 1.5e6, 99.96e6, 7.2e12];
        let expected = [
            "0 ns", "12 ns", "999 ns", "1.00 µs", "10.0 µs", "1.50 ms", "100 ms", "7200 s",
        ];
        assert_eq!(values.map(format_duration), expected);
        assert_eq!([512.0, 1536.0].map(format_bytes), ["512 B", "1.50 KiB"]);
    }

    #[test]
    fn counts_are_grouped_or_abbreviated() {
        assert_eq!(
            [0, 999, 1000, 1234567].map(format_count),
            ["0", "999", "1,000", "1,234,567"]
        );
        assert_eq!(
            [99_999, 100_000, 999_600, 12_345_678, u64::MAX].map(format_short_count),
            ["99,999", "100k", "1.00M", "12.3M", "2e19"]
        );
        assert_eq!(
            [0.0, 0.025, 2.5, 1200.0, 123_400.0].map(format_rate),
            ["0", "0.025", "2.5", "1,200", "123k"]
        );
    }

    #[test]
    fn percentages_round_to_neither_extreme() {
        assert_eq!(
            [0.0, 0.001, 0.5, 0.999, 1.0].map(format_percent),
            ["0%", "<1%", "50%", ">99%", "100%"]
        );
    }

    #[test]
    fn nouns_are_pluralized() {
        let cases = [(1.0, "copy"), (2.5, "copy"), (3.0, "branch"), (0.0, "run")];
        assert_eq!(
            cases.map(|(value, noun)| format_plural(value, noun)),
            ["1 copy", "2.5 copies", "3 branches", "0 runs"]
        );
    }
}
