//! User contexts and what they own.

use cxemu_ifc::*;

use crate::support::{
    Access, Command, Connection, Endpoint, Paging, QpOptions, Result, Work, card, cards, refusal,
};

#[test]
fn a_context_cannot_use_anothers_objects() -> Result<()> {
    let device = card()?;
    let (owner, other) = (device.create_context()?, device.create_context()?);
    let (pd, cq) = owner.act(|| (device.alloc_pd(), device.create_cq(Default::default())));
    let (pd, cq, kernels_pd) = (pd?, cq?, device.alloc_pd()?);
    let options = QpOptions::new(ServiceType::RC, &cq);
    let qp = owner.act(|| pd.create_qp(&options))?;
    other.act(|| -> Result<()> {
        let own_pd = device.alloc_pd()?;
        for result in [
            qp.query().map(drop),
            qp.destroy(),
            cq.query().map(drop),
            pd.create_physical_key(Access::all()).map(drop),
            kernels_pd.create_physical_key(Access::all()).map(drop),
            own_pd.create_qp(&options).map(drop),
        ] {
            assert_eq!(refusal(result).0, Status::BAD_RESOURCE);
        }
        Ok(())
    })?;
    owner.act(|| qp.destroy())?;
    // The kernel cleans up after any context.
    cq.destroy()?;
    owner.destroy()?;
    assert_eq!(refusal(owner.act(|| device.alloc_pd())).0, Status::BAD_PARAMETER);
    Ok(())
}

#[test]
fn a_qp_counts_only_into_a_set_that_it_may_name() -> Result<()> {
    let (left, right) = cards()?;
    let (owner, other) = (right.create_context()?, right.create_context()?);
    let alloc = || right.alloc_counter_set();
    let (own, shared, foreign) = (owner.act(alloc)?, alloc()?, other.act(alloc)?);
    for (writes, set) in [(1, own.id()), (2, shared.id()), (4, CounterSetId(0)), (0, foreign.id())]
    {
        let a = Endpoint::new(&left, ServiceType::RC, 8)?;
        let b = owner.act(|| -> Result<_> {
            let (pd, cq) = (right.alloc_pd()?, right.create_cq(Default::default())?);
            let buffer = right.memory().buffer(8, Paging::Contiguous)?;
            let region = pd.register_by_command(&buffer, Access::all())?;
            Ok((pd.create_qp(&QpOptions::new(ServiceType::RC, &cq))?, region))
        });
        let ((qp, region), how) = (b?, Connection::default());
        a.qp.connect_one_way(&qp, &how)?;
        let counted = Connection { counter_set: Some(set), ..how };
        let connected = owner.act(|| qp.connect_one_way(&a.qp, &counted));
        assert_eq!(connected.is_ok(), set != foreign.id());
        for _ in 0..writes {
            a.run(Work::write(a.region.sge(0..8), region.remote(0)))?;
        }
    }
    assert_eq!(owner.act(|| own.read())?["rx_write_requests"], 1);
    assert_eq!(other.act(|| shared.read())?["rx_write_requests"], 2);
    assert_eq!(right.counters()?["rx_write_requests"], 0);
    assert!(other.act(|| own.read()).is_err());
    Ok(())
}

#[test]
fn registered_memory_stays_while_an_object_is_in_it() -> Result<()> {
    let device = card()?;
    let (context, pages) =
        (device.create_context()?, device.memory().buffer(8192, Paging::Scattered)?);
    context.act(|| {
        let umem = CreateUmemIn::default().with_umem(Umem::default().with_num_of_mtt(2));
        let list = [0, 4096].map(|offset| pages.bus_address(offset).0.to_be_bytes());
        let create = Command::new(Opcode::CREATE_UMEM, umem).tail(list.as_flattened());
        let umem = device.query::<CreateUmemOut>(&create)?.umem_id();
        let key = |len| -> Result<CreateMkeyOut> {
            let key = Mkc::default().with_access_mode_1_0(AccessMode::MTT).with_len(len);
            let input = CreateMkeyIn::default().with_mkey_umem_valid(true).with_mkey_umem_id(umem);
            let input = input.with_memory_key_mkey_entry(key.with_pd(device.alloc_pd()?.number()));
            device.query(&Command::new(Opcode::CREATE_MKEY, input))
        };
        assert!(key(8193).is_err());
        let key = DestroyMkeyIn::default().with_mkey_index(key(8192)?.mkey_index());
        let destroy =
            Command::new(Opcode::DESTROY_UMEM, DestroyUmemIn::default().with_umem_id(umem));
        assert_eq!(refusal(device.run(&destroy)).0, Status::BAD_RESOURCE_STATE);
        device.run(&Command::new(Opcode::DESTROY_MKEY, key))?;
        device.run(&destroy)
    })
}
