//! The `wqe` and `dma` sites: a queue's work, and its accesses to guest memory.

use cxemu_fw::{DmaPurpose, WqeFault, WqeSite};
use cxemu_ifc::{CqeSyndrome, Qpn, ServiceType, WqeOpcode};

use super::action::{Action, Parser};
use super::words::{RuleError, Words};

#[derive(Clone, Debug)]
pub(super) struct WqeRule {
    receive: bool,
    pub qp: Option<Qpn>,
    /// `Some(None)` is Ethernet.
    service: Option<Option<ServiceType>>,
    opcode: Option<WqeOpcode>,
    pub action: Action<WqeFault>,
}

impl WqeRule {
    pub fn parse(words: &mut Words) -> Result<Self, RuleError> {
        const ACTIONS: &[(&str, Parser<WqeFault>)] =
            &[("fail", parse_failure), ("hang", |_| Ok(WqeFault::Hang))];
        words.only(&["queue", "qp", "transport", "opcode", "vendor"])?;
        let services = ServiceType::NAMED.iter().map(|&(name, service)| (name, Some(service)));
        let services: Vec<_> = services.chain([("ETHERNET", None)]).collect();
        let queue = words.take("queue");
        let receive = queue.map(|word| word.name("queue", &[("send", false), ("receive", true)]));
        let opcode =
            words.take("opcode").map(|word| word.code("opcode", WqeOpcode::NAMED, 0xff, WqeOpcode));
        let rule = Self {
            receive: receive.transpose()?.unwrap_or(false),
            qp: words.qp()?,
            service: words.name("transport", &services)?,
            opcode: opcode.transpose()?,
            action: Action::parse_from(words, ACTIONS)?,
        };
        let for_sends = rule.opcode.is_some() || matches!(rule.action, Action::Own(WqeFault::Hang));
        match queue.filter(|_| rule.receive && for_sends) {
            Some(word) => Err(word.error("`opcode=` and `do=hang` are for send queues only")),
            None => Ok(rule),
        }
    }

    pub fn matches(&self, wqe: WqeSite) -> bool {
        self.receive == wqe.opcode.is_none()
            && self.qp.is_none_or(|qp| qp == wqe.qpn)
            && self.service.is_none_or(|service| service == wqe.service)
            && self.opcode.is_none_or(|opcode| Some(opcode) == wqe.opcode)
    }
}

fn parse_failure(words: &mut Words) -> Result<WqeFault, RuleError> {
    let syndrome = match words.take("syndrome") {
        None => CqeSyndrome::LOCAL_QP_OPERATION,
        Some(word) => word.code("syndrome", CqeSyndrome::NAMED, 0xff, CqeSyndrome)?,
    };
    Ok(WqeFault::Fail(syndrome, words.number("vendor", 0..=0xff)?.unwrap_or(0)))
}

/// The one thing that can happen to a DMA.
#[derive(Clone, Copy, Debug)]
pub(super) struct Abort;

#[derive(Clone, Debug)]
pub(super) struct DmaRule {
    pub qp: Option<Qpn>,
    purpose: Option<DmaPurpose>,
    pub action: Action<Abort>,
}

impl DmaRule {
    pub fn parse(words: &mut Words) -> Result<Self, RuleError> {
        const PURPOSES: &[(&str, DmaPurpose)] = &[
            ("wqe", DmaPurpose::FetchWqe),
            ("read", DmaPurpose::ReadData),
            ("write", DmaPurpose::WriteData),
            ("cqe", DmaPurpose::WriteCqe),
        ];
        words.only(&["qp", "access"])?;
        Ok(Self {
            qp: words.qp()?,
            purpose: words.name("access", PURPOSES)?,
            action: Action::parse_from(words, &[("fail", |_| Ok(Abort))])?,
        })
    }

    pub fn matches(&self, qpn: Qpn, purpose: DmaPurpose) -> bool {
        self.qp.is_none_or(|qp| qp == qpn) && self.purpose.is_none_or(|wanted| wanted == purpose)
    }
}
