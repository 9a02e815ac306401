//! Sizes and counts, as typed and as printed.

const MAX_SIZE: u64 = 1 << 30;
const MAX_COUNT: u64 = i32::MAX as u64;

/// Bytes, with an optional k, m or g in powers of 1024.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let size = parse_scaled(text, 1024).filter(|size| (1..=MAX_SIZE).contains(size));
    size.map(|size| size as usize)
        .ok_or_else(|| "expected a size from 1 to 1g, such as 64 or 64k".into())
}

/// A count, with an optional k, m or g in powers of 1000.
pub fn parse_count(text: &str) -> Result<u64, String> {
    let count = parse_scaled(text, 1000).filter(|count| (1..=MAX_COUNT).contains(count));
    count.ok_or_else(|| format!("expected a count from 1 to {MAX_COUNT}, such as 100 or 10k"))
}

fn parse_scaled(text: &str, base: u64) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let mut suffixes = ['k', 'm', 'g'].into_iter().zip(1..);
    let (digits, power) = suffixes
        .find_map(|(suffix, power)| Some((text.strip_suffix(suffix)?, power)))
        .unwrap_or((&text, 0));
    digits.parse::<u64>().ok()?.checked_mul(base.pow(power))
}

/// Truncated, with one decimal below ten units: 1.5k, 12k.
pub fn format_size(bytes: u128) -> String {
    let (unit, suffix) = largest_unit(bytes, 1024, ["", "k", "m", "g"]);
    match (bytes / unit, bytes % unit * 10 / unit) {
        (whole @ ..10, tenths @ 1..) => format!("{whole}.{tenths}{suffix}"),
        (whole, _) => format!("{whole}{suffix}"),
    }
}

pub fn format_count(count: u64) -> String {
    let (unit, suffix) = largest_unit(count.into(), 1000, ["", "k", "m", "b"]);
    format!("{}{suffix}", u128::from(count) / unit)
}

fn largest_unit(value: u128, base: u128, suffixes: [&str; 4]) -> (u128, &str) {
    let power = value.max(1).ilog(base).min(3);
    (base.pow(power), suffixes[power as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_and_counts_decimal() {
        assert_eq!(parse_size("64K"), Ok(65_536));
        assert_eq!(parse_size("1000"), Ok(1000));
        assert_eq!(parse_count("10k"), Ok(10_000));
    }

    #[test]
    fn bad_numbers_are_refused() {
        for text in ["", "0", "-1", "k", "1.5k", "12x", "3g", "99999999999999999999", "1é"] {
            assert!(parse_size(text).is_err() && parse_count(text).is_err(), "{text}");
        }
    }

    #[test]
    fn figures_print_as_in_the_original() {
        let sizes = [64, 1000, 1536, 12_800_000, 2_000_000, 1 << 42].map(format_size);
        assert_eq!(sizes, ["64", "1000", "1.5k", "12m", "1.9m", "4096g"]);
        assert_eq!([1, 1999, 100_000, 2_000_000_000].map(format_count), ["1", "1k", "100k", "2b"]);
    }
}
