//! Nonsense from the driver ends in an error, and the card goes on serving everyone else.

use cxemu_ifc::{
    AllocMemicIn, CapabilityType, ControlSegment, CreateCqIn, CreateCqOut, CreateQpIn, CreateQpOut,
    DestroyCqIn, DeviceMemCap, Layout, Qpc, Rst2initQpIn, WqeOpcode, uar,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::*;

fn raw(opcode: WqeOpcode, segments: u8, body: &[u8]) -> Vec<u8> {
    let control = ControlSegment::default().with_opcode(opcode).with_segments(segments);
    let mut wqe = [&control.with_signalled(true).0, body].concat();
    wqe.resize(usize::from(segments.max(1)) * ControlSegment::SIZE, 0);
    wqe
}

#[test]
fn a_malformed_send_wqe_is_a_local_qp_operation_error() -> Result<()> {
    let inline = |len: u32| (1 << 31 | len).to_be_bytes();
    let cases = [
        ("an unknown opcode", raw(WqeOpcode(0x7f), 2, &[])),
        ("an Ethernet opcode", raw(WqeOpcode::LSO, 4, &[])),
        ("no size", raw(WqeOpcode::SEND, 0, &[])),
        ("a WRITE with no address", raw(WqeOpcode::WRITE, 1, &[])),
        ("an atomic with no operands", raw(WqeOpcode::FETCH_ADD, 2, &[])),
        ("a UMR with no context", raw(WqeOpcode::UMR, 4, &[])),
        ("inline data beyond the WQE", raw(WqeOpcode::SEND, 2, &inline(13))),
        ("a READ into inline data", raw(WqeOpcode::READ, 3, &[&[0; 16][..], &inline(8)].concat())),
    ];
    for (case, wqe) in cases {
        let (a, b) = pair()?;
        a.qp.post_raw(1, &wqe)?;
        a.qp.post(Work::nop().id(2))?;
        let syndromes: Vec<_> = outcomes(&a)?
            .iter()
            .map(|(id, status)| (*id, status.map_err(|it| it.syndrome)))
            .collect();
        let expected = [(1, Err(CqeSyndrome::LOCAL_QP_OPERATION)), (2, Err(CqeSyndrome::FLUSHED))];
        assert_eq!(syndromes, expected, "{case}");
        assert_works(&a.device, &b.device)?;
    }
    Ok(())
}

/// A page list that leads to no memory.
fn nowhere() -> Vec<u8> {
    0x1000u64.to_be_bytes().repeat(8)
}

/// Makes a QP in RTS from a whole context, with rings that the card cannot reach.
fn qp_without_rings(device: &Device, context: Qpc) -> Result<Qpn> {
    let create = Command::new(Opcode::CREATE_QP, CreateQpIn::default().with_qpc(context));
    let qpn = device.query::<CreateQpOut>(&create.tail(&nowhere()))?.qpn();
    for opcode in [Opcode::RST2INIT_QP, Opcode::INIT2RTR_QP, Opcode::RTR2RTS_QP] {
        device
            .run(&Command::new(opcode, Rst2initQpIn::default().with_qpn(qpn).with_qpc(context)))?;
    }
    Ok(qpn)
}

/// The broken QP copies the context of a sound one, and so shares its doorbell record.
#[test]
fn a_receive_wqe_that_cannot_be_read_is_malformed() -> Result<()> {
    let (a, b) = pair()?;
    let (broken, how) = (qp_without_rings(&b.device, b.qp.query()?)?, Connection::default());
    a.qp.reset()?;
    a.qp.connect_along(&b.device.path(how.gid)?, broken, &how)?;
    b.qp.post_receive(1, &[b.region.sge(0..8)])?;
    assert_eq!(failure_of(&a, Work::send(a.region.sge(0..8))), REMOTE_OPERATION);
    assert_eq!(outcomes(&b)?, [(1, Err(MALFORMED_RECEIVE))]);
    Ok(())
}

#[test]
fn a_send_ring_that_cannot_be_read_is_fatal_to_its_qp() -> Result<()> {
    let (a, b) = pair()?;
    let broken = qp_without_rings(&a.device, a.qp.query()?)?;
    a.run(Work::nop())?;
    a.device.ring(a.device.uar(), uar::SEND, &ControlSegment::default().with_qpn(broken).0[..8]);
    assert_eq!(outcomes(&a)?, []);
    assert_eq!(a.device.take_events()?, [Event::Qp(EventType::WQ_FATAL, broken)]);
    assert_works(&a.device, &b.device)
}

/// Syndrome 2 of a CQ error is an access violation.
#[test]
fn a_cq_that_cannot_be_written_reports_that_once() -> Result<()> {
    let (a, b) = pair()?;
    let create = CreateCqIn::default().with_cq_context(a.cq.query()?.with_log_cq_size(6));
    let create = Command::new(Opcode::CREATE_CQ, create).tail(&nowhere());
    let cqn = a.device.query::<CreateCqOut>(&create)?.cqn();
    let qpn = qp_without_rings(&a.device, a.qp.query()?.with_cqn_rcv(cqn))?;
    (0..3).try_for_each(|id| a.qp.post_receive(id, &[]))?;
    a.device.run(&Command::new(Opcode::TO_ERR_QP, Rst2initQpIn::default().with_qpn(qpn)))?;
    a.device.testbed().run_until_idle()?;
    assert_eq!(a.device.take_events()?, [Event::CqError { cqn, syndrome: 2 }]);
    let findings = a.device.testbed().emulator().findings().to_vec();
    let strays = findings.iter().flat_map(|finding| &finding.object).map(|object| object.id);
    assert_eq!(strays.collect::<Vec<_>>(), [qpn.0, cqn.0]);
    assert_works(&a.device, &b.device)
}

/// Each CQ claims the same 512 MiB, which cost the guest one page.
#[test]
fn queues_may_list_64_gib_of_pages_and_no_more() -> Result<()> {
    let (a, b) = pair()?;
    let context = a.cq.query()?.with_log_cq_size(22).with_cqe_sz(1).with_log_page_size(0);
    let create = Command::new(Opcode::CREATE_CQ, CreateCqIn::default().with_cq_context(context));
    let create = create.tail(&0x1000u64.to_be_bytes().repeat(1 << 17));
    let made = || a.device.query::<CreateCqOut>(&create).map(|cq| cq.cqn());
    // The card's other queues have a few pages too.
    let cqs = (0..127).map(|_| made()).collect::<Result<Vec<_>>>()?;
    assert_eq!(refusal(made()).0, Status::LIMITS_EXCEEDED);
    assert_works(&a.device, &b.device)?;
    a.device.run(&Command::new(Opcode::DESTROY_CQ, DestroyCqIn::default().with_cqn(cqs[0])))?;
    made().map(drop)
}

#[test]
fn device_memory_is_aligned_no_further_than_advertised() -> Result<()> {
    let device = card()?;
    let capabilities: DeviceMemCap = device.capabilities(CapabilityType::DEVICE_MEMORY)?;
    let (start, most) =
        (capabilities.memic_bar_start_addr(), capabilities.log_max_memic_addr_alignment());
    let input = AllocMemicIn::default()
        .with_range_start_addr(start)
        .with_range_size(4096)
        .with_memic_size(64);
    let alloc = |log| {
        device.run(&Command::new(Opcode::ALLOC_MEMIC, input.with_log_memic_addr_alignment(log)))
    };
    assert_eq!(refusal(alloc(most + 1)).0, Status::BAD_PARAMETER);
    alloc(most)
}

/// Words that are likely to mean something: small, at a limit, or anything.
fn word() -> impl Strategy<Value = u32> {
    let limits = vec![0x100, 1 << 31, 1 << 31 | 8, 0x7fff_ffff, 0xff_ffff, u32::MAX];
    prop_oneof![4 => Just(0), 3 => 0..300u32, 1 => select(limits), 1 => any::<u32>()]
}

fn words(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<u8>> {
    vec(word(), count).prop_map(|words| words.into_iter().flat_map(u32::to_be_bytes).collect())
}

fn named<T: Copy + std::fmt::Debug + 'static>(
    codes: &[(&str, T)],
) -> impl Strategy<Value = T> + use<T> {
    select(codes.iter().map(|(_, code)| *code).collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(seeded(150))]

    /// The WQEs start from sound segments, so that they get past the first check.
    #[test]
    fn any_wqe_gets_exactly_one_completion(
        service in select(vec![ServiceType::RC, ServiceType::UC, ServiceType::UD, ServiceType::XRC]),
        wqes in vec((named(WqeOpcode::NAMED), 1..20u8, vec((0..80usize, word()), 0..4)), 1..12),
    ) {
        let (left, right) = cards()?;
        let (a, b) = (Endpoint::new(&left, service, 4096)?, Endpoint::new(&right, service, 4096)?);
        let how = Connection { rnr_retry: 1, retry_count: 1, ..Connection::default() };
        for (opcode, segments, damage) in wqes {
            a.qp.connect(&b.qp, &how)?;
            let (local, remote) = (a.region.sge(0..8), b.region.remote(0));
            let address = [&remote.address.to_be_bytes()[..], &remote.key.0.to_be_bytes(), &[0; 4]];
            let data = [&8u32.to_be_bytes()[..], &local.key.0.to_be_bytes(), &local.address.to_be_bytes()];
            let mut body = [address.concat(), data.concat().repeat(19)].concat();
            for (place, word) in damage {
                body[4 * place..][..4].copy_from_slice(&word.to_be_bytes());
            }
            a.qp.post_raw(7, &raw(opcode, segments, &body))?;
            prop_assert_eq!(outcomes(&a)?.iter().map(|(id, _)| *id).collect::<Vec<_>>(), [7]);
            a.qp.reset()?;
            b.qp.reset()?;
        }
        assert_works(&left, &right)?;
    }

    /// The commands may destroy anything, even the queue that announces their end.
    #[test]
    fn any_commands_leave_a_card_that_can_be_probed_again(
        commands in vec((named(Opcode::NAMED), 0..3u16, words(2..300), 0..5000usize), 1..60),
    ) {
        let (a, b) = pair()?;
        for (opcode, op_mod, body, output_len) in commands {
            let header = [&opcode.0.to_be_bytes()[..], &[0; 6]].concat();
            let command = Command::from_bytes([header, body].concat()).op_mod(op_mod);
            match a.device.query_bytes(&command, output_len) {
                Ok(_) | Err(Error::Command { .. } | Error::Delivery { .. }) => {}
                Err(Error::Stalled(_)) => break,
                Err(other) => return Err(other.into()),
            }
        }
        assert_works(&a.device.testbed().probe(0)?, &b.device)?;
    }

    #[test]
    fn any_register_writes_leave_a_card_that_can_be_reset(
        writes in vec(
            (0..8u64, select(vec![0, 0x10, 0x14, 0x18, 0x20, 0x23, 0x40, 0x48, 0x800, 0xffc]), words(2..3), 1..=8usize),
            1..40,
        ),
    ) {
        let (a, b) = pair()?;
        for (page, offset, value, len) in writes {
            a.device.write(page * 4096 + offset, &value[..len]);
            a.device.read32(page * 4096 + offset);
            settle(&a.device)?;
        }
        a.device.reset()?;
        assert_works(&a.device.testbed().probe(0)?, &b.device)?;
    }
}
