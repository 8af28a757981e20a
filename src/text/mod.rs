//! Conversions between values and the text that people and programs write.

mod lines;
pub mod secrets;
mod shell;
mod units;
mod urls;
mod words;

pub use lines::{Lines, TAG_RANK, TAG_STREAM, Tail, decoded, printable};
pub use shell::{flag_value, shell_operator, shell_words, split_words};
pub use units::{parse_duration, parse_size};
pub use urls::{is_local_url, public_url, urls_in, without_credentials, without_secrets};
pub use words::{count, duration, quantity, ranks_in_words, size, some_of};
