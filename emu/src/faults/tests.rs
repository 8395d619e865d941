use std::time::Duration;

use cxemu_ifc::*;

use super::*;

const CARD: FunctionId = FunctionId::card(0);

fn faults(seed: u64, rules: &[&str]) -> Faults {
    let mut faults = Faults::new(seed);
    for rule in rules {
        faults.add(Rule::parse(rule).unwrap()).unwrap();
    }
    faults
}

fn command(opcode: Opcode, body: &[u8]) -> Vec<u8> {
    let mut input = body.to_vec();
    input.resize(input.len().max(16), 0);
    input[..2].copy_from_slice(&opcode.0.to_be_bytes());
    input
}

/// The matches, from 1 to `matches`, on which a trigger fires.
fn firings(seed: u64, trigger: &str, matches: u64) -> Vec<u64> {
    let mut faults = faults(seed, &[&format!("cmd {trigger} do=hang")]);
    (1..=matches).filter(|_| faults.on_command(CARD, &[0; 16]).hangs).collect()
}

fn matches(rule: &str, input: &[u8]) -> bool {
    faults(0, &[&format!("cmd {rule} do=hang")]).on_command(CARD, input).hangs
}

#[test]
fn triggers_choose_among_the_matches() {
    for (trigger, expected) in [
        ("", &[1, 2, 3, 4, 5, 6, 7][..]),
        ("nth=3", &[3]),
        ("after=5", &[6, 7]),
        ("every=3", &[3, 6]),
        ("count=2", &[1, 2]),
        ("after=1 nth=2", &[3]),
        ("after=1 every=2 count=2", &[3, 5]),
        ("probability=0", &[]),
        ("probability=1 every=0x4", &[4]),
        ("after=0xffffffffffffffff nth=9", &[]),
    ] {
        assert_eq!(firings(0, trigger, 7), expected, "{trigger}");
    }
}

#[test]
fn a_probability_is_met_and_follows_the_seed() {
    let fired = firings(1, "probability=0.1", 10_000);
    // Five standard deviations of 30.
    assert!((850..=1150).contains(&fired.len()), "{}", fired.len());
    assert_eq!(fired, firings(1, "probability=0.1", 10_000));
    assert_ne!(fired, firings(2, "probability=0.1", 10_000));
}

#[test]
fn commands_match_by_opcode_card_and_field() {
    let body = Rst2initQpIn::default()
        .with_opt_param_mask(0x200_0001)
        .with_qpc(Qpc::default().with_counter_set_id(CounterSetId(3)));
    let input = command(Opcode::RTS2RTS_QP, &body.0);
    for (rule, expected) in [
        ("OP=rts2rts_qp", true),
        ("op=0x505 card=0 uid=0", true),
        ("op=2RST_QP", false),
        ("card=1", false),
        ("uid=1", false),
        ("op=RTS2RTS_QP qpc.counter_set_id=3", true),
        ("op=RTS2RTS_QP in.qpc.counter_set_id=4", false),
        ("op=RTS2RTS_QP opt_param_mask=0x2000000", false),
        ("op=RTS2RTS_QP opt_param_mask=0x2000000/0x2000000", true),
    ] {
        assert_eq!(matches(rule, &input), expected, "{rule}");
    }
    assert!(!matches("op=RTS2RTS_QP qpc.counter_set_id=0", &input[..16]));
}

#[test]
fn registers_match_by_id_and_field() {
    let header = AccessRegisterIn::default().with_register_id(RegisterId::PTYS);
    let register = PtysReg::default().with_local_port(1);
    let input = command(Opcode::ACCESS_REG, &[&header.0[..], &register.0].concat());
    assert!(matches("op=ACCESS_REG", &input));
    assert!(matches("reg=ptys local_port=1", &input));
    assert!(!matches("reg=ptys local_port=2", &input));
    assert!(!matches("reg=PMTU", &input));
}

#[test]
fn the_actions_of_several_rules_combine() {
    let rules = [
        "cmd do=delay ms=2 us=5",
        "cmd nth=2 do=hang",
        "cmd do=fail status=no_resources syndrome=0x5A",
        "cmd do=fail",
        "cmd do=delay ms=1",
    ];
    let effects = faults(0, &rules).on_command(CARD, &[0; 16]);
    assert_eq!(effects.fired, [1, 3, 4, 5].map(RuleId));
    assert_eq!(effects.failure, Some(cxemu_fw::CommandError::new(Status(0x0f), 0x5a)));
    assert_eq!((effects.delay, effects.hangs), (Duration::from_micros(3005), false));
}

#[test]
fn a_rule_that_never_fired_is_remembered_after_clearing() {
    let mut faults = faults(0, &["cmd do=hang", "cmd nth=2 do=hang"]);
    faults.on_command(CARD, &[0; 16]);
    faults.remove(|_| true);
    let rule = "cmd nth=2 do=hang".into();
    assert_eq!(faults.unfired(), [RuleReport { id: RuleId(2), rule, matched: 1, fired: 0 }]);
    assert_eq!(faults.reports(), []);
}

#[test]
fn a_misspelt_word_is_refused_with_its_place_and_the_nearest_name() {
    for (rule, place, nearest) in [
        ("pakcet do=drop", "word 1 (pakcet)", "packet"),
        ("cmd op=ALOC_PD do=hang", "word 2 (op=ALOC_PD)", "ALLOC_PD"),
        ("cmd do=hang nht=1", "word 3 (nht=1)", "nth"),
        ("cmd doo=hang", "word 2 (doo=hang)", "do"),
        ("cmd do=fial", "word 2 (do=fial)", "fail"),
        ("cmd do=fail status=NO_RESOURCE", "word 3 (status=NO_RESOURCE)", "NO_RESOURCES"),
        ("cmd reg=PPCTN do=hang", "word 2 (reg=PPCTN)", "PPCNT"),
        ("cmd op=CREATE_QP counter_set=1 do=hang", "word 3 (counter_set=1)", "qpc.counter_set_id"),
        ("cmd op=CREATE_QP do=alter field=qp value=1", "word 4 (field=qp)", "qpn"),
        ("dma acess=cqe do=fail", "word 2 (acess=cqe)", "access"),
        ("wqe do=fail syndrome=FLUSH", "word 3 (syndrome=FLUSH)", "FLUSHED"),
        ("packet do=linkdown", "word 2 (do=linkdown)", "link_down"),
        ("timer do=event type=WQ_FATL id=1", "word 3 (type=WQ_FATL)", "WQ_FATAL"),
        ("packet probabilty=1 do=drop", "word 2 (probabilty=1)", "probability"),
        ("packet opcode=WRITE_MIDDLE do=drop", "word 2 (opcode=WRITE_MIDDLE)", "RDMA_WRITE_MIDDLE"),
    ] {
        let message = rule.parse::<Rule>().unwrap_err().to_string();
        assert!(message.starts_with(place), "{message}");
        assert!(message.contains(&format!("the nearest is `{nearest}`")), "{message}");
    }
}

#[test]
fn a_rule_that_makes_no_sense_is_refused() {
    for (rule, cause) in [
        (" ", "needs a site"),
        ("cmd op=NOP", "needs `do=`"),
        ("cmd hang", "expected key=value"),
        ("cmd do=delay", "needs `ms=` or `us=`"),
        ("cmd do=hang ms=5", "does not go with"),
        ("cmd do=hang do=fail", "contradicts do=hang"),
        ("cmd do=fail status=0", "no failure"),
        ("cmd do=fail status=256", "from 0 to 255"),
        ("cmd do=alter field=pd value=1", "needs `op=`"),
        ("cmd op=NOP reg=PTYS do=hang", "only with op=ACCESS_REG"),
        ("cmd uid=3/1 do=hang", "never match"),
        ("cmd uid=65536 do=hang", "from 0 to 65535"),
        ("packet nth=0 do=drop", "1 or more"),
        ("packet nth=1 every=2 do=drop", "does not go with"),
        ("packet probability=NaN do=drop", "from 0 to 1"),
        ("packet psn=0x1000000 do=drop", "from 0 to 16777215"),
        ("packet kind=plain do=ecn", "RoCE only"),
        ("cmd do=reject delivery=OK", "no failure"),
        ("cmd op=ALLOC_PD do=event type=WQ_FATAL", "the number of the QP"),
        ("wqe do=event type=CQ_ERROR", "the number of the CQ or SRQ"),
        ("wqe queue=receive do=hang", "send queues only"),
        ("timer do=health fatal=1 syndrome=0", "from 1 to 255"),
        ("timer period_ms=0 do=reset", "from 1 to"),
        ("timer do=request_pages", "needs `pages=`"),
        ("timer do=reset ms=1", "does not go with"),
    ] {
        let message = rule.parse::<Rule>().unwrap_err().to_string();
        assert!(message.contains(cause), "{rule}: {message}");
    }
}

#[test]
fn the_documented_rules_parse() {
    let sites = ["cmd ", "packet ", "wqe ", "dma ", "startup ", "timer "];
    let is_rule = |line: &&str| sites.iter().any(|site| line.starts_with(site));
    let rules: Vec<_> = include_str!("../../../docs/faults.md").lines().filter(is_rule).collect();
    assert!(faults(0, &rules).reports().len() >= 12);
}

#[test]
fn a_rule_draws_the_same_whatever_rules_came_before_it() {
    let rule = "cmd probability=0.5 do=hang";
    let draws = |rules: &[&str]| {
        let mut faults = faults(7, rules);
        [(); 64].map(|()| faults.on_command(CARD, &[0; 16]).hangs)
    };
    assert_eq!(draws(&[rule]), draws(&["cmd probability=0.5 do=delay us=1", rule]));
    assert_ne!(draws(&[rule]), draws(&[rule, rule]));
}

#[test]
fn rules_keep_their_order_when_one_is_removed_and_another_added() {
    let mut faults = faults(0, &["cmd do=hang", "timer do=reset", "cmd do=fail"]);
    faults.remove(|id| id == RuleId(1));
    faults.add(Rule::parse("cmd do=hang").unwrap()).unwrap();
    assert_eq!(faults.on_command(CARD, &[0; 16]).fired, [3, 4].map(RuleId));
}
