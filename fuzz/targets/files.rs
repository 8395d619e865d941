#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| cxemu_fuzz::files(input).unwrap());
