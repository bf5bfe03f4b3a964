#![no_main]
libfuzzer_sys::fuzz_target!(|text: &str| plimsoll_salt::fuzzing::tree(text));
