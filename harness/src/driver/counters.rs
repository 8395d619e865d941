//! Reading counters.

use std::collections::BTreeMap;
use std::ops::Index;

use cxemu_ifc::*;

use super::{Command, Device, Hca, Result};

/// Counters as they were at one time, under the names that the kernel's layouts give them.
///
/// The halves of a 64-bit counter are joined, and a nested one is named `outer.inner`.
/// Indexing by a name that is not there panics.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Readings(BTreeMap<String, u64>);

impl Readings {
    fn of<L: Layout>(bytes: &[u8]) -> Self {
        let mut readings = Self::default();
        readings.add("", L::DESCRIPTION, bytes);
        readings
    }

    fn add(&mut self, prefix: &str, layout: &Description, bytes: &[u8]) {
        for field in layout.fields {
            if let (Some(nested), Some(bytes)) = (field.nested, field.bytes(bytes)) {
                self.add(&format!("{prefix}{}.", field.name), nested, bytes);
            } else if let Some(value) = field.number(bytes) {
                let (name, shift) = match field.name.rsplit_once('_') {
                    Some((name, "high")) => (name, 32),
                    Some((name, "low")) => (name, 0),
                    _ => (field.name, 0),
                };
                *self.0.entry(format!("{prefix}{name}")).or_default() |= value << shift;
            }
        }
    }

    /// Every counter.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, &value)| (name.as_str(), value))
    }

    /// The counters that are not zero.
    pub fn moved(&self) -> impl Iterator<Item = (&str, u64)> {
        self.iter().filter(|&(_, value)| value != 0)
    }

    /// How much each counter has risen since `earlier`.
    #[must_use]
    pub fn since(mut self, earlier: &Self) -> Self {
        for (name, value) in &mut self.0 {
            *value = value.wrapping_sub(earlier.0.get(name).copied().unwrap_or(0));
        }
        self
    }
}

impl Index<&str> for Readings {
    type Output = u64;

    #[track_caller]
    fn index(&self, name: &str) -> &u64 {
        self.0.get(name).unwrap_or_else(|| panic!("{name} is none of {:?}", self.0.keys()))
    }
}

/// A set of Q counters.
#[derive(Clone)]
pub struct CounterSet {
    hca: Hca,
    id: CounterSetId,
}

impl CounterSet {
    pub(super) fn alloc(hca: &Hca, uid: u16) -> Result<Self> {
        let output: AllocQCounterOut =
            hca.query(&Command::bare(Opcode::ALLOC_Q_COUNTER).uid(uid))?;
        Ok(hca.counter_set(output.counter_set_id()))
    }

    /// The set's number.
    pub fn id(&self) -> CounterSetId {
        self.id
    }

    /// Reads the counters.
    pub fn read(&self) -> Result<Readings> {
        Ok(Readings::of::<QueryQCounterOut>(&self.query(false)?.0))
    }

    /// Reads the counters and sets them to zero.
    pub fn read_and_clear(&self) -> Result<Readings> {
        Ok(Readings::of::<QueryQCounterOut>(&self.query(true)?.0))
    }

    /// The firmware's reply as it is.
    pub fn query(&self, clear: bool) -> Result<QueryQCounterOut> {
        let input = QueryQCounterIn::default().with_counter_set_id(self.id).with_clear(clear);
        self.hca.query(&Command::new(Opcode::QUERY_Q_COUNTER, input))
    }

    /// Frees the set.
    pub fn dealloc(&self) -> Result<()> {
        let input = DeallocQCounterIn::default().with_counter_set_id(self.id);
        self.hca.run(&Command::new(Opcode::DEALLOC_Q_COUNTER, input))
    }
}

/// A counter for flow rules.
#[derive(Clone)]
pub struct FlowCounter {
    hca: Hca,
    id: FlowCounterId,
}

impl FlowCounter {
    /// The counter's number.
    pub fn id(&self) -> FlowCounterId {
        self.id
    }

    /// Reads `packets` and `octets`.
    pub fn read(&self) -> Result<Readings> {
        let input = QueryFlowCounterIn::default().with_flow_counter_id(self.id);
        let query = Command::new(Opcode::QUERY_FLOW_COUNTER, input);
        let output =
            self.hca.query_bytes(&query, QueryFlowCounterOut::SIZE + TrafficCounter::SIZE)?;
        Ok(Readings::of::<TrafficCounter>(&output[QueryFlowCounterOut::SIZE..]))
    }

    /// Frees the counter.
    pub fn dealloc(&self) -> Result<()> {
        let input = DeallocFlowCounterIn::default().with_flow_counter_id(self.id);
        self.hca.run(&Command::new(Opcode::DEALLOC_FLOW_COUNTER, input))
    }
}

impl Hca {
    /// Allocates a set that QPs can be bound to.
    pub fn alloc_counter_set(&self) -> Result<CounterSet> {
        CounterSet::alloc(self, SHARED_UID)
    }

    /// A handle to the set with this number, whether or not there is one.
    pub fn counter_set(&self, id: CounterSetId) -> CounterSet {
        CounterSet { hca: self.clone(), id }
    }

    /// Allocates a flow counter.
    pub fn alloc_flow_counter(&self) -> Result<FlowCounter> {
        let output: AllocFlowCounterOut = self.query(&Command::bare(Opcode::ALLOC_FLOW_COUNTER))?;
        Ok(FlowCounter { hca: self.clone(), id: output.flow_counter_id() })
    }

    /// The function's CNP and ECN counters.
    pub fn congestion_counters(&self) -> Result<Readings> {
        self.readings::<QueryCongStatisticsOut>(&Command::bare(Opcode::QUERY_CONG_STATISTICS))
    }

    /// The vport's traffic, such as `transmitted_ib_unicast.packets`.
    pub fn vport_counters(&self) -> Result<Readings> {
        let query = Command::new(Opcode::QUERY_VPORT_COUNTER, QueryVportCounterIn::default());
        self.readings::<QueryVportCounterOut>(&query)
    }

    /// The sum of the Q counter sets behind a vport of the function's e-switch.
    pub fn representor_counters(&self, vport: VportNumber) -> Result<Readings> {
        let input = QueryQCounterIn::default().with_other_vport(true).with_vport_number(vport);
        let query = Command::new(Opcode::QUERY_Q_COUNTER, input.with_aggregate(true));
        self.readings::<QueryQCounterOut>(&query)
    }

    /// The vport's discards, such as `vport_env.nic_receive_steering_discard`.
    pub fn vnic_counters(&self) -> Result<Readings> {
        self.readings::<QueryVnicEnvOut>(&Command::bare(Opcode::QUERY_VNIC_ENV))
    }

    /// A group of the port's counters, which has the layout `L`. Only some groups have priorities.
    pub fn port_counters<L: Layout>(
        &self,
        group: PortCounterGroup,
        priority: u8,
    ) -> Result<Readings> {
        let selector =
            PpcntReg::default().with_local_port(1).with_grp(group).with_prio_tc(priority);
        Ok(Readings::of::<L>(&self.read_register(RegisterId::PPCNT, selector)?.counter_set()))
    }

    fn readings<L: Layout>(&self, query: &Command) -> Result<Readings> {
        Ok(Readings::of::<L>(&self.query_bytes(query, L::SIZE)?))
    }
}

impl Device {
    /// The set into which QPs count unless they are bound to another.
    pub fn default_counter_set(&self) -> &CounterSet {
        &self.own.default_set
    }

    /// What `rdma statistic show` lists when no QP has been bound: the default set, the
    /// congestion counters and `rx_icrc_encapsulated`.
    pub fn counters(&self) -> Result<Readings> {
        const ICRC: &str = "rx_icrc_encapsulated";
        let group = PortCounterGroup::ETHERNET_EXTENDED;
        let extended = self.port_counters::<EthExtendedCntrsGrpDataLayout>(group, 0)?;
        let mut readings = self.default_counter_set().read()?;
        readings.0.extend(self.congestion_counters()?.0);
        readings.0.insert(ICRC.into(), extended[ICRC]);
        Ok(readings)
    }
}
