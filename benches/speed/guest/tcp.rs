//! TCP between two NICs of one guest: cxemu's cards against QEMU's igb and virtio-net.

use anyhow::Result;
use cxemu_emu::Scenario;
use cxemu_harness::guest::Guest;

/// Two of each of QEMU's NICs, with each pair on a hub of its own.
fn rivals() -> Vec<String> {
    let mut arguments = Vec::new();
    for (hub, model) in ["igb", "virtio-net-pci"].into_iter().enumerate() {
        for end in 0..2 {
            let id = format!("rival{hub}{end}");
            arguments.extend(["-netdev".into(), format!("hubport,id={id},hubid={hub}")]);
            // An igb's virtual functions need a bus to themselves.
            let port = format!("pcie-root-port,id=bus-{id},chassis=1{hub}{end}");
            let nic = format!("{model},bus=bus-{id},netdev={id},romfile=");
            arguments.extend(["-device".into(), port, "-device".into(), nic]);
        }
    }
    arguments
}

/// A table of rates.
pub fn measure() -> Result<String> {
    let guest = Guest {
        scenario: Some(Scenario { cards: 2, ..Scenario::default() }),
        qemu_arguments: rivals(),
        ..Guest::default()
    };
    super::output(&guest, &["python3", "-c", include_str!("tcp.py")])
}
