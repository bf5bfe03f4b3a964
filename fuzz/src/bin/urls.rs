#![no_main]
libfuzzer_sys::fuzz_target!(|text: &str| plimsoll_remote::http::fuzzing::urls(text));
