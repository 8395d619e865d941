//! The layout of a bzImage, from the x86 boot protocol.

const SECTOR: usize = 512;
const SETUP_SECTORS: usize = 0x1f1;
const PAYLOAD_OFFSET: usize = 0x248;
const PAYLOAD_LENGTH: usize = 0x24c;

/// The compressed kernel inside `image`.
pub fn payload(image: &[u8]) -> Option<&[u8]> {
    let word = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);
    let code = (usize::from(*image.get(SETUP_SECTORS)?) + 1) * SECTOR;
    // The last four bytes are the unpacked length, and no part of the compressed stream.
    let length = word(PAYLOAD_LENGTH)?.checked_sub(4)?;
    image.get(code + word(PAYLOAD_OFFSET)?..)?.get(..length)
}
