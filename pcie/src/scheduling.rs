//! How the card's threads share the host's CPUs with a guest's.

use az::SaturatingAs;

const SLICE_NANOSECONDS: u64 = 100_000;

/// Lets this thread run as soon as it wakes, and not when a guest CPU that polls has used up its
/// milliseconds. Its share of the CPU stays the same. Linux before 6.12 ignores this.
pub fn ask_for_short_slices() {
    let size = size_of::<libc::sched_attr>().saturating_as::<u32>();
    // SAFETY: zeros are a valid `sched_attr`, and each call is given its size. Failure changes
    // nothing, and the thread keeps the policy and the priority that its user chose.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER.cast_unsigned()
        {
            attributes.sched_runtime = SLICE_NANOSECONDS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
