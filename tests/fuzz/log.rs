#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rocstack::fuzzing::log(bytes));
