//! A PCIe function served over vfio-user.
