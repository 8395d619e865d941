//! The frames on every cable, as pcapng.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use az::SaturatingAs;
use cxemu_net::wire::Encoder;
use cxemu_net::{Packet, PortId, Time};
use pcap_file::DataLink;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use pcap_file::pcapng::{PcapNgWriteError, PcapNgWriter};

use crate::output_file::OutputFile;
use crate::{Direction, Failure};

/// The direction bits of a packet block's flags.
const INBOUND: u32 = 1;
const OUTBOUND: u32 = 2;

struct Output {
    writer: PcapNgWriter<BufWriter<File>>,
    /// For each port, one in each direction.
    encoders: Vec<[Encoder; 2]>,
}

/// The capture file, if there is one.
#[derive(Default)]
pub(crate) struct Capture(OutputFile<Output>);

fn cause(error: PcapNgWriteError) -> io::Error {
    match error {
        PcapNgWriteError::Io(cause) => cause,
        other => io::Error::other(other),
    }
}

impl Capture {
    /// Starts a file with an interface for each of the ports that have these names.
    pub fn create(path: &Path, ports: &[String]) -> Result<Self, Failure> {
        let start = || {
            let mut writer = PcapNgWriter::new(BufWriter::new(File::create(path)?))?;
            for name in ports {
                let mut interface = InterfaceDescriptionBlock::new(DataLink::ETHERNET, 0);
                interface.options = vec![
                    InterfaceDescriptionOption::IfName(name.into()),
                    InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO),
                ];
                writer.write_pcapng_block(interface)?;
            }
            Ok(writer)
        };
        let writer = start().map_err(|error| Failure::Capture(path.into(), cause(error)))?;
        let encoders = vec![Default::default(); ports.len()];
        Ok(Self(OutputFile::new(path, Output { writer, encoders })))
    }

    /// Records a packet that the station on `port` sends or receives.
    #[inline]
    pub fn record(&mut self, now: Time, port: PortId, direction: Direction, packet: &Packet) {
        self.0.attempt(|output| output.write(now, port, direction, packet).map_err(cause));
    }

    pub fn flush(&mut self) {
        self.0.attempt(|output| output.writer.get_mut().flush());
    }

    pub fn take_failure(&mut self) -> Option<Failure> {
        self.0.take_failure().map(|(path, cause)| Failure::Capture(path, cause))
    }
}

impl Output {
    fn write(
        &mut self,
        now: Time,
        port: PortId,
        direction: Direction,
        packet: &Packet,
    ) -> Result<(), PcapNgWriteError> {
        let Some([sent, received]) = self.encoders.get_mut(port.0) else { return Ok(()) };
        let (encoder, flags) = match direction {
            Direction::Tx => (sent, OUTBOUND),
            Direction::Rx => (received, INBOUND),
        };
        let mut written = Ok(());
        // Encoding cannot fail: the sender checked the payload against the memory that it holds.
        let _ = encoder.encode(packet, |frame| {
            if written.is_ok() {
                let block = EnhancedPacketBlock {
                    interface_id: port.0.saturating_as::<u32>(),
                    timestamp: now - Time(0),
                    original_len: frame.len().saturating_as::<u32>(),
                    data: frame.into(),
                    options: vec![EnhancedPacketOption::Flags(flags)],
                };
                written = self.writer.write_pcapng_block(block).map(drop);
            }
        });
        written
    }
}
