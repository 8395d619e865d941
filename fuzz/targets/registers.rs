#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| cxemu_fuzz::registers(input).unwrap());
