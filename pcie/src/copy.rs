//! The copy from one guest's memory to another's.

use std::sync::atomic::{Ordering, fence};

use vm_memory::VolatileSlice;

/// What a copy does to the host's caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    /// The bytes stay in the cache, for whoever reads them next.
    Keep,
    /// The bytes go past the cache, which saves reading the memory that they replace.
    Bypass,
}

impl Caching {
    /// For the bytes at `offset` in a message. So far into one, its start has left the cache.
    #[inline]
    pub fn at(offset: usize) -> Self {
        if offset < 8 << 20 { Self::Keep } else { Self::Bypass }
    }
}

/// Programs poll the end of a buffer, so this many bytes of a copy land after all the others.
pub(crate) const LAST_WORD: usize = 8;

/// Copies `source` to a `target` of the same length.
#[inline(always)]
pub(crate) fn copy<'a>(source: VolatileSlice<'a>, target: VolatileSlice<'a>, caching: Caching) {
    let body = source.len().wrapping_sub(LAST_WORD);
    let last = |slice: VolatileSlice<'a>| slice.subslice(body, LAST_WORD).ok();
    let (Some(body), Some(last), Some(end)) =
        (source.subslice(0, body).ok(), last(source), last(target))
    else {
        return source.copy_to_volatile_slice(target);
    };
    copy_in_any_order(body, target, caching);
    fence(Ordering::Release);
    last.copy_to_volatile_slice(end);
}

#[inline(always)]
fn copy_in_any_order(source: VolatileSlice<'_>, target: VolatileSlice<'_>, caching: Caching) {
    #[cfg(target_arch = "x86_64")]
    if caching == Caching::Bypass && is_x86_feature_detected!("avx") {
        // SAFETY: this CPU has AVX.
        return unsafe { copy_past_cache(source, target) };
    }
    source.copy_to_volatile_slice(target);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
fn copy_past_cache(source: VolatileSlice<'_>, target: VolatileSlice<'_>) {
    use std::arch::x86_64::{__m256i, _mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};
    const LINE: usize = 64;

    let len = source.len().min(target.len());
    let (from, to) = (source.ptr_guard(), target.ptr_guard_mut());
    let start = to.as_ptr().align_offset(LINE).min(len);
    let end = start + (len - start) / LINE * LINE;
    for part in [0..start, end..len] {
        if let (Ok(from), Ok(to)) =
            (source.subslice(part.start, part.len()), target.offset(part.start))
        {
            from.copy_to_volatile_slice(to);
        }
    }
    for offset in (start..end).step_by(size_of::<__m256i>()) {
        // SAFETY: both slices have `end` bytes, and `start` aligns the target. Guest memory is
        // reached only through raw pointers, so the guest's own accesses break no reference.
        unsafe {
            let bytes = _mm256_loadu_si256(from.as_ptr().add(offset).cast());
            _mm256_stream_si256(to.as_ptr().add(offset).cast(), bytes);
        }
    }
    // Orders the stores before the completion that tells of them.
    _mm_sfence();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_past_the_cache_moves_exactly_its_bytes_at_any_alignment() {
        let mut source: Vec<u8> = (1..=255).cycle().take(400).collect();
        for (start, len) in
            (0..70).flat_map(|start| [0, 1, 63, 64, 65, 200, 300].map(|len| (start, len)))
        {
            let (mut target, mut expected) = (vec![0; 400], vec![0; 400]);
            expected[start..][..len].copy_from_slice(&source[3..][..len]);
            copy(
                (&mut source[3..][..len]).into(),
                (&mut target[start..][..len]).into(),
                Caching::Bypass,
            );
            assert_eq!(target, expected, "{len} bytes at {start}");
        }
    }
}
