//! Counts, lists, sizes and durations as people read them.

use std::fmt::Display;
use std::time::Duration;

/// "a, b, c and 4 more".
pub fn some_of(items: &[impl Display], most: usize) -> String {
    let shown: Vec<String> = items.iter().take(most).map(ToString::to_string).collect();
    match items.len().saturating_sub(most) {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

/// "1 GPU", "8 GPUs".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// "rank 2", "ranks 0, 1 and 3".
pub fn ranks_in_words(ranks: &[u32]) -> String {
    match ranks {
        [] | [_] => format!("rank {}", some_of(ranks, 1)),
        [most @ .., last] if most.len() < 8 => format!("ranks {} and {last}", some_of(most, 8)),
        _ => format!("ranks {}", some_of(ranks, 8)),
    }
}

pub fn size(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string().replace(".00", "")
}

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0..60 => format!("{:.1}s", time.as_secs_f64()),
        s @ 60..3600 => format!("{}m {:02}s", s / 60, s % 60),
        s => format!("{}h {:02}m", s / 3600, s / 60 % 60),
    }
}

/// A number to four significant digits, with its unit if it has one.
pub fn quantity(value: f64, unit: &str) -> String {
    let rounded: f64 = format!("{value:.3e}").parse().unwrap_or(value);
    let number = if rounded == 0.0 || (1e-4..1e9).contains(&rounded.abs()) {
        rounded.to_string()
    } else {
        format!("{rounded:e}")
    };
    format!("{number} {unit}").trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_has_four_digits() {
        assert_eq!(quantity(0.001_234_56, "TF/s"), "0.001235 TF/s");
        assert_eq!(
            [quantity(12.0, ""), quantity(3.21e-12, "")],
            ["12", "3.21e-12"]
        );
    }
}
