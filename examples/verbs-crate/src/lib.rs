//! Asks libibverbs for its devices.

use std::ffi::{c_int, c_void};

#[link(name = "ibverbs")]
unsafe extern "C" {
    fn ibv_get_device_list(count: *mut c_int) -> *mut *mut c_void;
    fn ibv_free_device_list(list: *mut *mut c_void);
}

/// The number of RDMA devices.
pub fn devices() -> c_int {
    let mut count = 0;
    // SAFETY: `count` outlives the call, and a list is freed once and not used again.
    unsafe {
        let list = ibv_get_device_list(&mut count);
        if !list.is_null() {
            ibv_free_device_list(list);
        }
    }
    count
}

#[test]
fn there_is_a_card() {
    assert_eq!(devices(), 1);
}
