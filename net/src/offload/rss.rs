//! Receive-side scaling.

use az::WrappingAs;

/// The Toeplitz hash of receive-side scaling. The key covers 36 bytes of input.
pub fn toeplitz(key: &[u8; 40], input: impl IntoIterator<Item = u8>) -> u32 {
    let mut hash = 0;
    for (byte, window) in input.into_iter().zip(key.array_windows()) {
        let [a, b, c, d, e] = *window;
        let window = u64::from_be_bytes([0, 0, 0, a, b, c, d, e]);
        for bit in 0..8 {
            hash ^= (window >> (bit + 1)).wrapping_as::<u32>() * u32::from(byte >> bit & 1);
        }
    }
    hash
}
