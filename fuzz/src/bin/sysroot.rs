#![no_main]
libfuzzer_sys::fuzz_target!(|text: &str| plimsoll_host::fuzzing::sysroot(text));
