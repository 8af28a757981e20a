//! Durations and sizes as people write them.

use std::time::Duration;

/// `600`, `600s`, `1.5h`, `30d` as timeout(1) reads them, or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let seconds = |number: &str, unit: f64| {
        Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * unit).ok()
    };
    seconds(text, 1.0)
        .or_else(|| seconds(text.strip_suffix('d')?, 86_400.0))
        .or_else(|| text.parse::<jiff::SignedDuration>().ok()?.try_into().ok())
        .filter(|time| time.as_secs() < 100 * 365 * 86_400)
        .ok_or_else(|| format!("`{text}` is not a duration such as 30s, 10m or 2h"))
}

/// `512M`, `1.5GiB`, `2 gb`. Units are powers of 1024, as in Docker and rccl-tests.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_lowercase();
    let number = lower.trim_end_matches(char::is_alphabetic);
    let unit = lower[number.len()..]
        .trim_end_matches('b')
        .trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| *known == unit);
    power
        .zip(number.trim().parse::<f64>().ok())
        .map(|(power, number)| number * (1u64 << (10 * power)) as f64)
        .filter(|bytes| (0.0..i64::MAX as f64).contains(bytes))
        .map(|bytes| bytes as u64)
        .ok_or_else(|| format!("`{text}` is not a size such as 512M or 16G"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_timeout_reads_them() {
        for (text, seconds) in [
            ("600", 600),
            ("600s", 600),
            ("1.5h", 5400),
            ("2d", 172_800),
            ("1h 30m", 5400),
        ] {
            let expected = Duration::from_secs(seconds);
            assert_eq!(parse_duration(text), Ok(expected), "{text}");
        }
        for text in ["", "-1", "soon", "inf", "NaN", "1e18", "-5m"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_powers_of_1024() {
        for (text, bytes) in [
            ("8", 8),
            ("1k", 1024),
            ("1.5 MiB", 3 << 19),
            ("2GB", 2 << 30),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "G", "-1M", "1X", "1e30", "1é"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
