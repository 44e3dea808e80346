//! Sizes as people write them: `1048576`, `512M`, `1.5 GiB`.

/// The number of bytes. K, M, G and T are powers of 1,024, in any case, with or without `B` or `iB`.
/// The error completes a sentence that begins with the option's name.
pub fn parse(text: &str) -> Result<u64, String> {
    let bytes = bytes_in(text.trim()).filter(|bytes| *bytes > 0);
    bytes
        .ok_or(format!("must be a size above 0, such as 1048576, 512M or 1.5 GiB, not {text:.80?}"))
}

fn bytes_in(text: &str) -> Option<u64> {
    let number_ends = text.find(|it: char| !it.is_ascii_digit() && it != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(number_ends);
    let unit: u64 = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kb" | "kib" => 1 << 10,
        "m" | "mb" | "mib" => 1 << 20,
        "g" | "gb" | "gib" => 1 << 30,
        "t" | "tb" | "tib" => 1 << 40,
        _ => return None,
    };
    if let Ok(whole) = number.parse::<u64>() {
        return whole.checked_mul(unit);
    }
    let bytes = number.parse::<f64>().ok()? * unit as f64;
    // "1.024" with no unit may be a thousands separator, and is no number of bytes.
    let is_fraction_of_a_byte = unit == 1 && bytes.fract() != 0.0;
    if is_fraction_of_a_byte || bytes >= u64::MAX as f64 {
        return None;
    }
    Some(bytes as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in [
            ("1", 1),
            ("1048576.0", 1 << 20),
            (" 512M\r\n", 512 << 20),
            ("1.5 GiB", 3 << 29),
            ("2kb", 2048),
            (".5t", 1 << 39),
            ("7 B", 7),
        ] {
            assert_eq!(parse(text), Ok(bytes), "{text}");
        }
        for text in ["", "0", "0.0G", "-1", "1.5", "1,5G", "M", "1 Mi B", "inf", "1e3", "99999999T"]
        {
            assert!(parse(text).unwrap_err().contains("512M"), "{text}");
        }
    }
}
