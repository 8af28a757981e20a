//! Words as a shell splits and quotes them.

use itertools::Itertools;

/// Splits text into words as a shell would, with no expansion.
pub fn split_words(text: &str) -> Result<Vec<String>, String> {
    shlex::split(text).ok_or_else(|| format!("a quote is not closed in `{text}`"))
}

/// The first character outside quotes that a shell would take for an operator, such as the `&` of `&&`.
pub fn shell_operator(text: &str) -> Option<char> {
    let mut quote = None;
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (Some(open), _) if letter == open => quote = None,
            (None | Some('"'), '\\') => drop(letters.next()),
            (None, '\'' | '"') => quote = Some(letter),
            (None, '&' | '|' | ';' | '<' | '>') => return Some(letter),
            _ => {}
        }
    }
    None
}

/// An argv as text that a shell turns back into the same argv.
pub fn shell_words<S: AsRef<str>>(argv: impl IntoIterator<Item = S>) -> String {
    let quote = |word: &str| {
        let plain = |c: char| c.is_ascii_alphanumeric() || "_-+=:,./@%".contains(c);
        if !word.is_empty() && word.chars().all(plain) {
            word.to_owned()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    argv.into_iter().map(|word| quote(word.as_ref())).join(" ")
}

/// The last value of a flag, written as `-g 2`, `-g2`, `--ngpus 2` or `--ngpus=2`.
pub fn flag_value<'a>(argv: &'a [String], short: &str, long: &str) -> Option<&'a str> {
    let mut value = None;
    for (index, word) in argv.iter().enumerate().skip(1) {
        match word.strip_prefix(long).or_else(|| word.strip_prefix(short)) {
            Some("") => value = argv.get(index + 1).map(String::as_str).or(value),
            Some(attached) => value = Some(attached.trim_start_matches('=')),
            None => {}
        }
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_words_split_back() {
        let argv = ["a b", "", "it's", "$HOME", "X=1", "\"q\"", "two\nlines"];
        assert_eq!(split_words(&shell_words(argv)).unwrap(), argv);
    }
}
